package hub

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/heddle/heddle/internal/modelfile"
)

// A snapshot is one commit of a repository. Its folder in the cache is
//
//	models/OWNER/NAME/COMMIT/
//		snapshot.json        this struct
//		lock                 held by whoever writes here
//		files/PATH           a file of the repository, complete and checked
//		files/PATH.partial   the start of one
//		converted/TYPE.gguf
//		converted/TYPE.2.gguf  the same with settings that the first lacks
//
// Every later version must read this layout: see testdata/cache.
type snapshot struct {
	Commit string    `json:"commit"`
	Listed time.Time `json:"listed"`
	Files  []file    `json:"files"`

	// Revisions are the names by which it was asked for. The first release knew only main.
	Revisions []string `json:"revisions"`
	// Partial is set if Files came from Hugging Face's cache, and not from the hub.
	Partial bool `json:"partial,omitempty"`

	folder string
	fresh  bool // it was listed just now, and is yet to be saved
}

// A file has one of the two checksums.
type file struct {
	Path    string `json:"path"`
	Size    int64  `json:"size"`
	SHA256  string `json:"sha256,omitempty"`
	GitBlob string `json:"git_blob,omitempty"`
}

func (f file) checksum() string { return f.SHA256 + f.GitBlob }

const snapshotFile = "snapshot.json"

// readSnapshots returns those in a repository's folder, newest first. One that
// cannot be read is as good as absent: it is listed again.
func readSnapshots(folder string) (all []*snapshot) {
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		if s, ok := readSnapshot(filepath.Join(folder, entry.Name())); ok {
			all = append(all, s)
		}
	}
	slices.SortFunc(all, func(a, b *snapshot) int { return b.Listed.Compare(a.Listed) })
	return all
}

func readSnapshot(folder string) (s *snapshot, ok bool) {
	s = &snapshot{Revisions: []string{mainBranch}, folder: folder}
	return s, modelfile.ReadJSON(os.DirFS(folder), snapshotFile, s) == nil
}

// has reports whether a revision names the snapshot, or did when that was listed.
func (s *snapshot) has(revision string) bool {
	return slices.Contains(s.Revisions, revision) || s.hasCommit(revision)
}

func (s *snapshot) hasCommit(revision string) bool {
	const shortest = 7 // as Git abbreviates
	return len(revision) >= shortest && strings.HasPrefix(s.Commit, revision)
}

// save needs the lock.
func (s *snapshot) save() error {
	if old, ok := readSnapshot(s.folder); ok {
		// The time decides among the commits of main, so asking for an old one by name must not change it.
		if old.has(mainBranch) && !s.has(mainBranch) {
			s.Listed = old.Listed
		}
		if s.Partial && !old.Partial {
			s.Files, s.Listed, s.Partial = old.Files, old.Listed, false
		}
		s.Revisions = slices.Compact(slices.Sorted(slices.Values(append(old.Revisions, s.Revisions...))))
	}
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	path := filepath.Join(s.folder, snapshotFile)
	partial, err := os.Create(path + partialSuffix)
	if err != nil {
		return err
	}
	if _, err := partial.Write(data); err != nil {
		partial.Close()
		return err
	}
	return publish(partial, path)
}

// discardIfEmpty removes a snapshot of which nothing could be downloaded.
func (s *snapshot) discardIfEmpty() {
	if unlock, _ := tryLock(s.folder); unlock != nil {
		defer unlock()
		if sizeOf(s.path("."), s.converted(".")) == 0 {
			os.RemoveAll(s.folder)
		}
	}
}

const partialSuffix = ".partial"

// publish closes a finished file and gives it its name, once it is safely on disk.
func publish(partial *os.File, path string) error {
	if err := cmp.Or(partial.Sync(), partial.Close()); err != nil {
		return err
	}
	return os.Rename(partial.Name(), path)
}

func (s *snapshot) find(path string) (f file, ok bool) {
	i := slices.IndexFunc(s.Files, func(f file) bool { return f.Path == path })
	if i < 0 {
		return f, false
	}
	return s.Files[i], true
}

// path returns where a file of the repository is kept.
func (s *snapshot) path(name string) string {
	return filepath.Join(s.folder, "files", filepath.FromSlash(name))
}

func (s *snapshot) converted(name string) string { return filepath.Join(s.folder, "converted", name) }

func (s *snapshot) holds(f file) bool {
	info, err := os.Stat(s.path(f.Path))
	return err == nil && info.Size() == f.Size
}

// handOver saves a download when a repository has moved on to another commit. If
// this earlier one has the same file, whole or begun, that goes to the destination.
// The start of a file that has since changed in these revisions is dropped: nothing would finish it.
// A failure costs only the saving.
func (s *snapshot) handOver(wanted file, destination string, revisions []string) {
	unlock, _ := tryLock(s.folder)
	if unlock == nil {
		return
	}
	defer unlock()
	own, _ := s.find(wanted.Path)
	if own == wanted && s.holds(own) {
		_ = os.Link(s.path(own.Path), destination)
	}
	partial := s.path(wanted.Path) + partialSuffix
	if _, err := os.Stat(destination + partialSuffix); own == wanted && err != nil {
		_ = os.Rename(partial, destination+partialSuffix)
	}
	if slices.ContainsFunc(revisions, s.has) {
		os.Remove(partial)
	}
}
