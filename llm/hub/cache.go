package hub

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/heddle/heddle/internal/modelfile"
	"github.com/heddle/heddle/llm/internal/projector"
)

// An Entry is what the cache holds of one commit of a repository, or of a folder that was given to [Convert].
type Entry struct {
	Folder     string   // as an absolute path; an entry has either this or the next three
	Repository string   // owner/name, in lower case
	Commit     string   // in full
	Revisions  []string // the branches and tags by which it was fetched
	Models     []string // those that are ready, each as a QUANT that names it

	Bytes       int64 // in all, with unfinished downloads
	SourceBytes int64 // the part that [RemoveSource] would free
}

// List describes the cache, by repository and then with the newest commit first. Folders come last.
func List(options *Options) ([]Entry, error) {
	opts, err := options.withDefaults()
	if err != nil {
		return nil, err
	}
	root := filepath.Join(opts.Cache, "models")
	if _, err := os.ReadDir(root); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var entries []Entry
	repositories, _ := fs.Glob(os.DirFS(root), "*/*") // the pattern is valid
	for _, repository := range repositories {
		for _, s := range readSnapshots(opts.folder(repository)) {
			e := Entry{Repository: repository, Commit: s.Commit, Models: s.conversions(), Bytes: sizeOf(s.folder), SourceBytes: sizeOf(s.source()...)}
			e.Revisions = slices.DeleteFunc(s.Revisions, s.hasCommit)
			models := s.ggufModels()
			for _, name := range slices.Sorted(maps.Keys(models)) {
				if !slices.ContainsFunc(models[name], func(f file) bool { return !s.holds(f) }) {
					e.Models = append(e.Models, name)
				}
			}
			entries = append(entries, e)
		}
	}
	return append(entries, opts.listFolders()...), nil
}

// Remove deletes a model from the cache, and returns the bytes that its files had. A
// name without a revision stands for every commit, and one without a QUANT for every file.
// Of a folder that was given to [Convert], it deletes only the conversions.
func Remove(ctx context.Context, name string, options *Options) (bytes int64, err error) {
	if opts, err := options.withDefaults(); err == nil {
		if folder, ok := opts.converted(name); ok {
			return folder.remove(ctx)
		}
	}
	return remove(ctx, name, options, "it is not in the cache", func(s *snapshot, quant string) (paths []string) {
		if quant == "" {
			return []string{s.folder}
		}
		p, err := planRunnable(s, quant)
		switch {
		case err != nil:
		case p.checkpoint:
			paths = []string{p.result, s.converted(p.convertTo + renewedSuffix)}
		default:
			paths = s.paths(p.files)
		}
		for _, path := range paths {
			paths = append(paths, projector.FileOf(path))
		}
		return paths
	})
}

// RemoveSource is like [Remove], but deletes only the safetensors of a model that has
// been converted. They are downloaded again if another type is asked for.
func RemoveSource(ctx context.Context, name string, options *Options) (bytes int64, err error) {
	return remove(ctx, name, options, "the cache has no safetensors of it that have been converted", func(s *snapshot, _ string) []string { return s.source() })
}

func remove(ctx context.Context, name string, options *Options, nothing string, choose func(s *snapshot, quant string) []string) (bytes int64, err error) {
	ref, opts, err := prepare(name, options)
	if err != nil {
		return 0, err
	}
	folder := opts.folder(ref.repository)
	for _, s := range readSnapshots(folder) {
		if ref.pinned && !s.has(ref.revision) {
			continue
		}
		unlock, err := lock(ctx, s.folder)
		if err != nil {
			return bytes, err
		}
		paths := choose(s, ref.quant)
		bytes += sizeOf(paths...)
		err = removeAll(paths)
		if unlock(); err != nil { // Windows cannot delete the lock while it is held
			err = removeAll(paths)
		}
		if err != nil {
			return bytes, err
		}
	}
	if bytes == 0 {
		return 0, fmt.Errorf("%s: %s", name, nothing)
	}
	os.Remove(folder) // if it is empty now
	os.Remove(filepath.Dir(folder))
	return bytes, nil
}

func removeAll(paths []string) (err error) {
	for _, path := range paths {
		err = errors.Join(err, os.RemoveAll(path))
	}
	return err
}

// conversions returns the types to which a snapshot has been converted.
func (s *snapshot) conversions() []string {
	names, _ := fs.Glob(os.DirFS(s.converted(".")), "*.gguf") // the pattern is valid
	names = slices.DeleteFunc(names, projector.IsFile)
	for i, name := range names {
		names[i], _, _ = strings.Cut(name, ".")
	}
	return slices.Compact(names)
}

// source returns the paths of the weights that conversions have made dispensable.
func (s *snapshot) source() []string {
	if len(s.conversions()) == 0 {
		return nil
	}
	return s.paths(slices.DeleteFunc(slices.Clone(s.Files), func(f file) bool { return path.Ext(f.Path) != ".safetensors" }))
}

// paths returns where files are kept, whole or begun.
func (s *snapshot) paths(files []file) (paths []string) {
	for _, f := range files {
		if modelfile.IsLocal(f.Path) {
			paths = append(paths, s.path(f.Path), s.path(f.Path)+partialSuffix)
		}
	}
	return paths
}

// sizeOf adds up files and folders, as far as they can be read. A file with several names counts once.
func sizeOf(paths ...string) (bytes int64) {
	var seen []fs.FileInfo
	for _, path := range paths {
		_ = filepath.Walk(path, func(_ string, info fs.FileInfo, err error) error {
			if err == nil && !info.IsDir() && !slices.ContainsFunc(seen, func(other fs.FileInfo) bool { return os.SameFile(info, other) }) {
				bytes, seen = bytes+info.Size(), append(seen, info)
			}
			return nil
		})
	}
	return bytes
}
