// Package code holds the kernels as NVIDIA's compiler left them. A module's file is a
// gob stream of its images, compressed as one by zstd, since the targets have much in common.
package code

import (
	"bytes"
	"embed"
	"encoding/gob"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"strings"

	"github.com/klauspost/compress/zstd"
)

//go:embed all:compiled
var embedded embed.FS

// Embedded returns the files that are part of the program.
func Embedded() fs.FS {
	files, _ := fs.Sub(embedded, "compiled") // the name is valid
	return files
}

// An Image is a module as compiled for one target.
type Image struct {
	Target string
	Hash   string // of what it was built from
	Code   []byte // a cubin, or PTX that has been through [Relative]
}

// File returns the name of a module's file.
func File(module string) string { return strings.ReplaceAll(module, "/", ".") + ".zst" }

// Encode returns what a file holds before it is compressed.
func Encode(images ...Image) []byte {
	var stream bytes.Buffer
	encoder := gob.NewEncoder(&stream)
	for _, image := range images {
		_ = encoder.Encode(image) // the type is valid, and a buffer takes anything
	}
	return stream.Bytes()
}

// Images yields a module's images, and decompresses no more than are taken. An error is the last.
func Images(files fs.FS, module string) iter.Seq2[Image, error] {
	return func(yield func(Image, error) bool) {
		file, err := files.Open(File(module))
		if err != nil {
			yield(Image{}, err)
			return
		}
		defer file.Close()
		stream, _ := zstd.NewReader(file, zstd.WithDecoderConcurrency(1)) // the option is valid
		defer stream.Close()
		for decoder := gob.NewDecoder(stream); ; {
			var image Image
			if err := decoder.Decode(&image); err == io.EOF || !yield(image, err) || err != nil {
				return
			}
		}
	}
}

// Read returns a module's code for the target.
func (t Target) Read(files fs.FS, module string) ([]byte, error) {
	for image, err := range Images(files, module) {
		if err != nil {
			return nil, fmt.Errorf("%s: %w", File(module), err)
		}
		if image.Target == t.Name && t.IsPTX() {
			return absolute(image.Code)
		} else if image.Target == t.Name {
			return image.Code, nil
		}
	}
	return nil, fmt.Errorf("%s has no code for %s: build it with the generator, and name its folder in HEDDLE_CUDA_KERNELS", File(module), t.Name)
}
