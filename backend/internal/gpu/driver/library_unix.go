//go:build unix

package driver

import (
	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// CUDALibrary is the name of NVIDIA's driver.
const CUDALibrary = "libcuda.so.1"

// NVMLLibrary is the name of its management library.
const NVMLLibrary = "libnvidia-ml.so.1"

// NCCLLibrary is the name of NCCL.
const NCCLLibrary = "libnccl.so.2"

// CUBLASLibraries holds the names of cuBLAS, newest first.
var CUBLASLibraries = []string{"libcublas.so.13", "libcublas.so.12"}

// OpenLibrary loads a shared library.
func OpenLibrary(name string) (uintptr, error) {
	return purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_LOCAL)
}

func findSymbol(library uintptr, name string) (uintptr, error) { return purego.Dlsym(library, name) }

func goString(text *byte) string { return unix.BytePtrToString(text) }
