// Package modelfile holds what the readers of model files share: opening them,
// naming shards, and explaining a file that is not what it should be.
package modelfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
)

// Disk opens the operating system's paths as they are.
type Disk struct{}

// Open implements fs.FS.
func (Disk) Open(path string) (fs.File, error) { return os.Open(path) }

// A Set is files that are closed together.
type Set struct{ files []fs.File }

// Open adds a file to the set. One that lacks random access is read into memory.
func (s *Set) Open(fsys fs.FS, name string) (*io.SectionReader, error) {
	file, err := fsys.Open(name)
	if err != nil {
		return nil, err
	}
	s.files = append(s.files, file)
	info, err := file.Stat()
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, fmt.Errorf("%s: it is a folder, not a file", name)
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s: it is not a regular file", name)
	}
	if r, ok := file.(io.ReaderAt); ok {
		return io.NewSectionReader(unchanging{r, file, info}, 0, info.Size()), nil
	}
	data, err := io.ReadAll(file)
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))), err
}

// unchanging is a file whose reads fail once it is written to. One that is overwritten
// in place, as cp does it, would otherwise give a mixture of two models.
type unchanging struct {
	data   io.ReaderAt
	file   fs.File
	opened fs.FileInfo
}

func (u unchanging) ReadAt(p []byte, offset int64) (int, error) {
	n, err := u.data.ReadAt(p, offset)
	if n < len(p) {
		return n, err
	}
	now, err := u.file.Stat()
	switch {
	case err != nil:
		return 0, err
	case now.Size() != u.opened.Size() || !now.ModTime().Equal(u.opened.ModTime()):
		return 0, errors.New("the file was changed while it was open")
	}
	return n, nil
}

// Close closes the files and empties the set.
func (s *Set) Close() (err error) {
	for _, file := range s.files {
		err = errors.Join(err, file.Close())
	}
	s.files = nil
	return err
}

// ErrCutShort reports a file that ends before its header says it should.
var ErrCutShort = errors.New("the file is cut short, as by an unfinished download")

// Unshrinking wraps a file that is only read where it was seen to have data,
// so that reaching its end is reported as damage and never as a plain io.EOF.
func Unshrinking(file io.ReaderAt) io.ReaderAt { return unshrinking{file} }

type unshrinking struct{ file io.ReaderAt }

func (u unshrinking) ReadAt(p []byte, offset int64) (int, error) {
	n, err := u.file.ReadAt(p, offset)
	switch {
	case n == len(p):
		return n, nil
	case err == io.EOF:
		return n, errors.New("the file was cut short while it was open")
	}
	return n, err
}
