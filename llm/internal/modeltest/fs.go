package modeltest

import (
	"io"
	"io/fs"
	"time"

	"github.com/heddle/heddle/llm/internal/projector"
)

// FS has a file for each name that Image accepts.
type FS struct{}

// Open implements fs.FS.
func (FS) Open(name string) (fs.File, error) {
	image, err := Image(name)
	if projector.IsFile(name) {
		err = fs.ErrNotExist
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open synthetic model", Path: name, Err: err}
	}
	return file{image, name}, nil
}

// A file is its own fs.FileInfo.
type file struct {
	*io.SectionReader
	name string
}

func (f file) Stat() (fs.FileInfo, error) { return f, nil }
func (f file) Name() string               { return f.name }
func (file) Close() error                 { return nil }
func (file) Mode() fs.FileMode            { return 0o444 }
func (file) ModTime() time.Time           { return time.Time{} }
func (file) IsDir() bool                  { return false }
func (file) Sys() any                     { return nil }
