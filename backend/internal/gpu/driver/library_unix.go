//go:build unix

package driver

import (
	"strings"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"github.com/heddle/heddle/backend/internal/absent"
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
	library, err := purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil && strings.HasPrefix(err.Error(), name+": cannot open") { // and not one that it needs
		err = absent.Errorf("%w", err)
	}
	return library, err
}

func findSymbol(library uintptr, name string) (uintptr, error) { return purego.Dlsym(library, name) }

func goString(text *byte) string { return unix.BytePtrToString(text) }
