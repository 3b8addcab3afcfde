package gguf

import (
	"fmt"
	"io"
	"io/fs"
	"sync"

	"github.com/heddle/heddle/internal/modelfile"
	"github.com/heddle/heddle/tensor"
)

// A Tensor is a named tensor. One that comes from a [File] reads from that file
// on demand, and stays equal to itself, so it is loaded onto a device only once.
type Tensor struct {
	Name string
	tensor.Source
}

// A File is an open GGUF file, with all its shards. It is safe for concurrent reading.
type File struct {
	Version  int
	Metadata *Metadata // of the first shard
	Tensors  []Tensor  // in the file's order

	// FS and Name say where the file was opened, so that others can be found beside
	// it. FS is nil for a file from [NewFile].
	FS   fs.FS
	Name string

	byName map[string]Tensor
	files  modelfile.Set

	mu     sync.Mutex
	holds  int
	closed bool
}

// Open opens the file at a path. Any shard of a split file opens the whole.
func Open(path string) (*File, error) { return OpenFS(modelfile.Disk{}, path) }

// OpenFS is like [Open] in a file system, such as an embed.FS. A file that does
// not implement [io.ReaderAt] is read into memory.
func OpenFS(fsys fs.FS, name string) (*File, error) {
	f, left := &File{FS: fsys, Name: name}, newBudget()
	shards, err := readShards(name, func(name string) (*header, error) {
		r, err := f.files.Open(fsys, name)
		if err != nil {
			return nil, err
		}
		h, err := readHeader(r, r.Size(), left)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		return h, nil
	})
	if err == nil {
		if err = f.join(shards...); err == nil {
			return f, nil
		}
		err = fmt.Errorf("%s: %w", name, err)
	}
	f.Close()
	return nil, err
}

// NewFile reads a file that is not split from r, which Close leaves open.
func NewFile(r io.ReaderAt, size int64) (*File, error) {
	h, err := readHeader(r, size, newBudget())
	if err != nil {
		return nil, err
	}
	split, err := readSplit(h.metadata)
	if err != nil {
		return nil, err
	}
	if split.count > 1 {
		return nil, fmt.Errorf("this is shard %d of %d; open it by name, so that the others can be found", split.index+1, split.count)
	}
	f := new(File)
	if err := f.join(h); err != nil {
		return nil, err
	}
	return f, nil
}

// Tensor returns the tensor with the given name.
func (f *File) Tensor(name string) (t Tensor, ok bool) {
	t, ok = f.byName[name]
	return t, ok
}

// Close closes the files that were opened, once nothing holds them. Their tensors can then no longer be read.
func (f *File) Close() error { return f.hold(0, true) }

// Hold keeps the tensors readable, even after Close, until release is called.
func (f *File) Hold() (release func() error) {
	_ = f.hold(1, false) // which closes nothing
	return sync.OnceValue(func() error { return f.hold(-1, false) })
}

func (f *File) hold(change int, closes bool) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.holds, f.closed = f.holds+change, f.closed || closes; f.holds > 0 || !f.closed {
		return nil
	}
	return f.files.Close()
}

func (f *File) join(shards ...*header) error {
	f.Version, f.Metadata = shards[0].version, shards[0].metadata
	f.byName = make(map[string]Tensor)
	for _, h := range shards {
		for _, t := range h.tensors {
			if _, ok := f.byName[t.Name]; ok {
				return fmt.Errorf("tensor %.100q appears twice", t.Name)
			}
			f.byName[t.Name] = t
		}
		f.Tensors = append(f.Tensors, h.tensors...)
	}
	return nil
}
