package hub

import (
	"cmp"
	"context"
	"encoding/hex"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/heddle/heddle/internal/modelfile"
)

// This file reads what Hugging Face's own tools keep, and changes none of it.

func isOn(variable string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(os.Getenv(variable)))
}

// inTheirHome returns the path that the first of the variables gives, or else a
// name in the tools' home folder. It is empty if there is no such folder.
func inTheirHome(name string, variables ...string) string {
	for _, variable := range variables {
		if path := os.Getenv(variable); path != "" {
			return path
		}
	}
	if home := os.Getenv("HF_HOME"); home != "" {
		return filepath.Join(home, name)
	}
	if cache := os.Getenv("XDG_CACHE_HOME"); cache != "" {
		return filepath.Join(cache, "huggingface", name)
	}
	if home, err := os.UserHomeDir(); err == nil {
		return filepath.Join(home, ".cache", "huggingface", name)
	}
	return ""
}

// savedToken returns what "hf auth login" saved, if anything.
func savedToken() string {
	if isOn("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
		return ""
	}
	token, _ := modelfile.ReadText(modelfile.Disk{}, inTheirHome("token", "HF_TOKEN_PATH"))
	return string(token)
}

// A theirCache is a repository's folder in the tools' cache, or empty. It holds
//
//	blobs/CHECKSUM
//	snapshots/COMMIT/PATH    a link to a blob, or the file itself
//	refs/REVISION            the commit
type theirCache string

func findTheirCache(repository string) theirCache {
	root := inTheirHome("hub", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE")
	entries, _ := os.ReadDir(root)
	for _, entry := range entries {
		if strings.EqualFold(entry.Name(), "models--"+strings.ReplaceAll(repository, "/", "--")) {
			return theirCache(filepath.Join(root, entry.Name()))
		}
	}
	return ""
}

// find returns the path of a file that has the size of f, or "".
func (c theirCache) find(s *snapshot, f file) string {
	for _, name := range []string{"snapshots/" + s.Commit + "/" + f.Path, "blobs/" + f.checksum()} {
		if c == "" || !modelfile.IsLocal(name) {
			continue
		}
		path, err := filepath.EvalSymlinks(filepath.Join(string(c), name))
		if info, errStat := os.Stat(path); cmp.Or(err, errStat) == nil && info.Mode().IsRegular() && info.Size() == f.Size {
			path, _ = filepath.Abs(path)
			return path
		}
	}
	return ""
}

// lend links a file into a snapshot, if it is here and has the right checksum.
func (c theirCache) lend(ctx context.Context, s *snapshot, f file, opts Options) bool {
	source, destination := c.find(s, f), s.path(f.Path)
	theirs, err := os.Open(source)
	if err != nil {
		return false
	}
	defer theirs.Close()
	if f.checksum() != "" {
		t := newTransfer(f, theirs, "checking", opts)
		if t.resume(ctx) != nil || hex.EncodeToString(t.sum.Sum(nil)) != f.checksum() {
			return false
		}
	}
	if os.MkdirAll(filepath.Dir(destination), 0o777) != nil {
		return false
	}
	os.Remove(destination)
	os.Remove(destination + partialSuffix)
	// A hard link outlives their copy, but cannot cross file systems.
	return os.Link(source, destination) == nil || os.Symlink(source, destination) == nil
}

// list stands in for the hub when that cannot be asked. It knows only the files that
// were downloaded, and none of their checksums.
func (c theirCache) list(ref reference, folder string) (s *snapshot, ok bool) {
	commit := ref.revision
	if named, err := modelfile.ReadText(os.DirFS(string(c)), "refs/"+ref.revision); err == nil {
		commit = strings.TrimSpace(string(named))
	}
	if c == "" || !commitPattern.MatchString(commit) {
		return nil, false
	}
	s = &snapshot{Commit: commit, Revisions: []string{ref.revision}, Partial: true, fresh: true, folder: filepath.Join(folder, commit)}
	files := os.DirFS(filepath.Join(string(c), "snapshots", commit))
	err := fs.WalkDir(files, ".", func(name string, _ fs.DirEntry, err error) error {
		if info, err := fs.Stat(files, name); err == nil && info.Mode().IsRegular() {
			s.Files = append(s.Files, file{Path: name, Size: info.Size()})
		}
		return err
	})
	return s, err == nil
}
