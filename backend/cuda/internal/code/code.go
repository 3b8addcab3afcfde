// Package code holds the kernels as NVIDIA's compiler left them: a gzip file for
// each module and target, whose header gives the hash of what it was built from.
package code

import (
	"bytes"
	"compress/gzip"
	"embed"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/heddle/heddle/backend/internal/gpu/kernels"
	"github.com/heddle/heddle/tensor"
)

//go:embed all:compiled
var embedded embed.FS

// Embedded returns the files that are part of the program.
func Embedded() fs.FS {
	files, _ := fs.Sub(embedded, "compiled") // the name is valid
	return files
}

// Compiler is the release of nvcc that builds the kernels. Its cubins load on
// every driver for CUDA 12, and a later one's would not.
const Compiler = "12.8"

// Dialect is the flag that names the kernels' language.
const Dialect = "-std=c++20"

// A Target is a kind of card that the kernels are compiled for.
type Target struct {
	Name string
	Arch int // its compute capability
}

var (
	// PTX is compiled by the driver, for a card that has no cubin.
	PTX = Target{"compute_75", 75}

	ampere, ada, hopper = Target{"sm_80", 80}, Target{"sm_89", 89}, Target{"sm_90a", 90}

	// Targets lists all that is embedded.
	Targets = []Target{PTX, ampere, ada, hopper}
)

// For returns the best target for a compute capability from 7.5 on. A cubin runs
// on later cards of its generation, unless its name ends in "a", but not on a Jetson.
func For(capability int) Target {
	const jetsonOrin = 87
	switch {
	case capability == jetsonOrin:
		return PTX
	case capability == hopper.Arch:
		return hopper
	case capability == ada.Arch:
		return ada
	case capability/10 == ampere.Arch/10:
		return ampere
	}
	return PTX
}

// File returns the path of a module's file.
func (t Target) File(module string) string {
	return t.Name + "/" + strings.ReplaceAll(module, "/", ".") + ".gz"
}

// Virtual returns the target of the PTX that this one is assembled from. No kernel
// uses what Ada adds to Ampere, so one compile serves both.
func (t Target) Virtual() string {
	if t == ada {
		t = ampere
	}
	return strings.Replace(t.Name, "sm", "compute", 1)
}

// Flags returns what has nvcc make the target from a source.
func (t Target) Flags() []string {
	output := "-cubin"
	if t == PTX {
		output = "-ptx"
	}
	return []string{Dialect, output, "-gencode=arch=" + t.Virtual() + ",code=" + t.Name}
}

// Source returns what a module is built from today, and its hash. The types are
// as in [kernels.Unit.KeepTypes].
func (t Target) Source(module string, types ...tensor.Type) (unit kernels.Unit, hash string, err error) {
	unit, err = kernels.Sources().Unit(module+".cu", "cuda")
	unit.KeepTypes(types)
	return unit, unit.Hash(append(t.Flags(), Compiler)...), err
}

// Pack returns the file for an image that was built from the source with the given hash.
func Pack(image []byte, hash string) []byte {
	var file bytes.Buffer
	w, _ := gzip.NewWriterLevel(&file, gzip.BestCompression) // the level is valid
	w.Comment = hash
	w.Write(image)
	w.Close()
	return file.Bytes()
}

// Read returns a module's image, and the hash of its source.
func (t Target) Read(files fs.FS, module string) (image []byte, hash string, err error) {
	file, err := files.Open(t.File(module))
	if err != nil {
		return nil, "", err
	}
	defer file.Close()
	r, err := gzip.NewReader(file)
	if err == nil {
		image, err = io.ReadAll(r)
	}
	if err != nil {
		return nil, "", fmt.Errorf("%s: %w", t.File(module), err)
	}
	return image, r.Comment, nil
}
