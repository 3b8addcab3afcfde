package hub

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/modelfile"
	"github.com/heddle/heddle/llm/convert"
	"github.com/heddle/heddle/llm/internal/checkpoint"
	"github.com/heddle/heddle/llm/internal/mix"
)

// The conversions of a checkpoint's folder are kept in the cache as
//
//	folders/HASH/            of the folder's absolute path
//		path                 that path
//		lock
//		STAMP/TYPE/model.gguf  with any projector beside it
//
// where STAMP changes with the folder's files, and TYPE may be savedType.
const foldersRoot, pathFile, savedType, convertedFile = "folders", "path", "saved", "model.gguf"

// conversionVersion is part of every stamp. It rises when older conversions should be made again.
const conversionVersion = 1

// IsFolder reports whether s is FOLDER or FOLDER:TYPE for a folder that exists.
func IsFolder(s string) bool {
	folder, _ := splitType(s)
	info, err := os.Stat(folder)
	return err == nil && info.IsDir()
}

// splitType leaves a path that exists whole, whatever colons it has.
func splitType(s string) (folder, typ string) {
	i := strings.LastIndexByte(s, ':')
	if _, err := os.Stat(s); err == nil || i <= len(filepath.VolumeName(s)) || strings.ContainsAny(s[i:], `/\`) {
		return s, ""
	}
	return s[:i], s[i+1:]
}

// Convert returns the path of a GGUF file for the checkpoint that FOLDER[:TYPE] names. It
// converts into the cache, unless that was done since the folder's files last changed, and
// never writes to the folder. Without a TYPE the weights keep the one that they were saved in.
func Convert(ctx context.Context, name string, options *Options) (string, error) {
	opts, err := options.withDefaults()
	if err != nil {
		return "", err
	}
	f, err := opts.localFolder(name)
	if err != nil {
		return "", err
	}
	if _, err := os.Stat(filepath.Join(f.path, "config.json")); errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("%s is a folder, but no checkpoint: it has no config.json", name)
	}
	stamp, err := f.stamp()
	if err != nil {
		return "", err
	}
	result := filepath.Join(f.cache, stamp, cmp.Or(f.typ, savedType), convertedFile)
	if opens(result) {
		return result, nil
	}
	unlock, err := lock(ctx, f.cache)
	if err != nil {
		return "", err
	}
	defer unlock()
	if opens(result) { // whoever held the lock made it
		return result, nil
	}
	if err := f.convert(ctx, opts, stamp, result); err != nil {
		os.RemoveAll(filepath.Dir(result))
		return "", err
	}
	return result, nil
}

func opens(path string) bool {
	f, err := gguf.Open(path)
	return err == nil && f.Close() == nil
}

// A localFolder is a checkpoint outside the cache, with any type that was asked for.
type localFolder struct{ path, typ, cache string }

func (o *Options) localFolder(name string) (f localFolder, err error) {
	if f.path, f.typ = splitType(name); f.typ != "" {
		target, err := mix.Parse(f.typ)
		if err != nil {
			return f, err
		}
		f.typ = target.Name
	}
	f.path, err = filepath.Abs(f.path)
	f.cache = filepath.Join(o.Cache, foldersRoot, fmt.Sprintf("%.8x", sha256.Sum256([]byte(f.path))))
	return f, err
}

// convert needs the lock. It then removes what was made from other versions of the files.
func (f localFolder) convert(ctx context.Context, opts Options, stamp, result string) error {
	folder := filepath.Dir(result)
	err := cmp.Or(os.WriteFile(filepath.Join(f.cache, pathFile), []byte(f.path), 0o666), os.RemoveAll(folder), os.MkdirAll(folder, 0o777))
	if err != nil {
		return err
	}
	task := "converting " + filepath.Base(f.path)
	err = convert.File(ctx, f.path, result, &convert.Options{
		Type: f.typ, Logger: opts.Logger, Progress: func(done, total int64) { opts.Progress(task, done, total) },
	})
	if err != nil {
		return err
	}
	if now, err := f.stamp(); now != stamp {
		return cmp.Or(err, fmt.Errorf("%s changed while it was being converted", f.path))
	}
	entries, _ := os.ReadDir(f.cache)
	for _, entry := range entries {
		if entry.IsDir() && entry.Name() != stamp {
			os.RemoveAll(filepath.Join(f.cache, entry.Name()))
		}
	}
	return nil
}

// stamp digests every file that a conversion may read.
func (f localFolder) stamp() (string, error) {
	hash, folder := sha256.New(), os.DirFS(f.path)
	fmt.Fprintln(hash, conversionVersion)
	top, _ := fs.Glob(folder, "*") // the patterns are valid
	nested, _ := fs.Glob(folder, "*/*")
	for _, name := range append(top, nested...) {
		weights := path.Dir(name) == "." && path.Ext(name) == ".safetensors" || name == modelfile.WeightIndex
		if weights || checkpoint.Reads(name, f.path, false) {
			if err := sample(hash, filepath.Join(f.path, name)); err != nil {
				return "", err
			}
		}
	}
	return fmt.Sprintf("%.8x", hash.Sum(nil)), nil
}

// sample writes what tells one version of a file from another. That includes some of its
// bytes, since images and package stores give every file the same time.
func sample(w io.Writer, path string) error {
	const samples, sampleBytes = 16, 16 << 10
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return nil // if the conversion needs it, that says what is wrong
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	fmt.Fprintln(w, path, info.Size(), info.ModTime().UnixNano())
	for at := int64(0); at < info.Size() && err == nil; at += max(info.Size()/samples, sampleBytes) {
		_, err = io.Copy(w, io.NewSectionReader(file, at, sampleBytes))
	}
	return err
}

// listFolders describes the conversions of folders.
func (o *Options) listFolders() (entries []Entry) {
	root := filepath.Join(o.Cache, foldersRoot)
	folders, _ := os.ReadDir(root)
	for _, folder := range folders {
		cache := filepath.Join(root, folder.Name())
		source, err := os.ReadFile(filepath.Join(cache, pathFile))
		files, _ := fs.Glob(os.DirFS(cache), "*/*/"+convertedFile) // the pattern is valid
		if err != nil || len(files) == 0 {
			continue
		}
		e := Entry{Folder: string(source), Bytes: sizeOf(cache)}
		for _, file := range files {
			e.Models = append(e.Models, path.Base(path.Dir(file)))
		}
		entries = append(entries, e)
	}
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Folder, b.Folder) })
	return entries
}

// converted returns the folder that a name stands for, if the cache has conversions of it. It need no longer exist.
func (o *Options) converted(name string) (f localFolder, ok bool) {
	f, err := o.localFolder(name)
	return f, err == nil && sizeOf(f.cache) > 0 && !strings.HasPrefix(name, hostPrefix)
}

// remove deletes the folder's conversions from the cache.
func (f localFolder) remove(ctx context.Context) (bytes int64, err error) {
	unlock, err := lock(ctx, f.cache)
	if err != nil {
		return 0, err
	}
	paths, _ := fs.Glob(os.DirFS(f.cache), "*/"+cmp.Or(f.typ, "*")) // the pattern is valid
	for i := range paths {
		paths[i] = filepath.Join(f.cache, paths[i])
	}
	bytes, err = sizeOf(paths...), removeAll(paths)
	if unlock(); f.typ == "" && err == nil {
		err = os.RemoveAll(f.cache)
	}
	if bytes == 0 && err == nil {
		err = fmt.Errorf("%s: it is not in the cache", f.path)
	}
	return bytes, err
}
