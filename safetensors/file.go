package safetensors

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/heddle/heddle/internal/modelfile"
	"github.com/heddle/heddle/tensor"
)

// A Tensor is a named tensor that reads from its file on demand. It stays equal
// to itself, so it is loaded onto a device only once.
type Tensor struct {
	Name string
	tensor.Source
}

// A File is an open safetensors file, with all its shards. It is safe for concurrent reading.
type File struct {
	Metadata map[string]string
	Tensors  []Tensor // sorted by name

	// Unsupported gives the dtype of each tensor that is left out of Tensors
	// because no [tensor.Type] stores it, such as F8_E4M3.
	Unsupported map[string]string

	files       modelfile.Set
	headerBytes int
}

// Open opens a .safetensors file, an index of shards, or a folder that holds
// model.safetensors or model.safetensors.index.json.
func Open(name string) (*File, error) { return OpenFS(modelfile.Disk{}, filepath.ToSlash(name)) }

// OpenFS is like [Open] in a file system, such as an embed.FS. A file that does
// not implement [io.ReaderAt] is read into memory.
func OpenFS(fsys fs.FS, name string) (*File, error) {
	name, err := find(fsys, name)
	if err != nil {
		return nil, err
	}
	f := newFile()
	if strings.HasSuffix(name, ".json") {
		return f.finish(f.openIndex(fsys, name))
	}
	return f.finish(f.openShard(fsys, name, everyTensor))
}

// NewFile reads one .safetensors file from r, which Close leaves open.
func NewFile(r io.ReaderAt, size int64) (*File, error) {
	f := newFile()
	return f.finish(f.read(r, size, everyTensor))
}

// Tensor returns the tensor with the given name.
func (f *File) Tensor(name string) (t Tensor, ok bool) {
	i, ok := slices.BinarySearchFunc(f.Tensors, Tensor{Name: name}, byName)
	if !ok {
		return Tensor{}, false
	}
	return f.Tensors[i], true
}

// Unsigned is like Tensor.
func (f *File) Unsigned(name string) (t Tensor, ok bool) { return f.Tensor(name) }

// Close closes the files that were opened. Their tensors can no longer be read.
func (f *File) Close() error { return f.files.Close() }

func newFile() *File {
	return &File{Metadata: make(map[string]string), Unsupported: make(map[string]string)}
}

// finish takes the outcome of reading the headers.
func (f *File) finish(err error) (*File, error) {
	if err != nil {
		f.Close()
		return nil, err
	}
	slices.SortFunc(f.Tensors, byName)
	return f, nil
}

func everyTensor(string) bool { return true }

func byName(a, b Tensor) int { return strings.Compare(a.Name, b.Name) }

// find returns the file that a name stands for.
func find(fsys fs.FS, name string) (string, error) {
	if info, err := fs.Stat(fsys, name); err != nil || !info.IsDir() {
		return name, err
	}
	for _, base := range []string{modelfile.Weights, modelfile.WeightIndex} {
		file := path.Join(name, base)
		if _, err := fs.Stat(fsys, file); !errors.Is(err, fs.ErrNotExist) {
			return file, err
		}
	}
	return "", fmt.Errorf("%s or %s: %w", path.Join(name, modelfile.Weights), modelfile.WeightIndex, fs.ErrNotExist)
}

func (f *File) openShard(fsys fs.FS, name string, wanted func(tensor string) bool) error {
	r, err := f.files.Open(fsys, name)
	if err != nil {
		return err
	}
	if err := f.read(r, r.Size(), wanted); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func (f *File) openIndex(fsys fs.FS, name string) error {
	index, shards, err := modelfile.ReadIndex(fsys, name)
	if err != nil {
		return err
	}
	for _, shard := range shards {
		err := f.openShard(fsys, path.Join(path.Dir(name), shard), func(tensor string) bool { return index[tensor] == shard })
		if errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("a shard is missing: %w", err)
		} else if err != nil {
			return err
		}
	}
	for _, t := range f.Tensors {
		delete(index, t.Name)
	}
	for _, tensor := range slices.Sorted(maps.Keys(index)) {
		if f.Unsupported[tensor] == "" {
			return fmt.Errorf("%s: tensor %.100q is not in its shard, %s", name, tensor, index[tensor])
		}
	}
	return nil
}
