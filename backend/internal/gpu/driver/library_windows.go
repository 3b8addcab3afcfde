package driver

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"

	"github.com/heddle/heddle/backend/internal/absent"
)

// CUDALibrary is the name of NVIDIA's driver.
const CUDALibrary = "nvcuda.dll"

// NVMLLibrary is the name of its management library.
const NVMLLibrary = "nvml.dll"

// NCCLLibrary is empty, since there is no NCCL for Windows.
const NCCLLibrary = ""

// CUBLASLibraries holds the names of cuBLAS, newest first: beside the program,
// and where the toolkit installs it.
var CUBLASLibraries = func() []string {
	names := []string{"cublas64_13.dll", "cublas64_12.dll"}
	if toolkit := os.Getenv("CUDA_PATH"); toolkit != "" {
		names = append(names, filepath.Join(toolkit, "bin", "x64", names[0]), filepath.Join(toolkit, "bin", names[1]))
	}
	return names
}()

// OpenLibrary loads a DLL. It never searches the working directory, where anyone may have left one.
func OpenLibrary(name string) (uintptr, error) {
	flags := uintptr(windows.LOAD_LIBRARY_SEARCH_DEFAULT_DIRS)
	if filepath.IsAbs(name) {
		flags |= windows.LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR
	}
	library, err := windows.LoadLibraryEx(name, 0, flags)
	if err == windows.ERROR_MOD_NOT_FOUND {
		return 0, absent.Errorf("%s: %w", name, err)
	} else if err != nil {
		return 0, fmt.Errorf("%s: %w", name, err)
	}
	return uintptr(library), nil
}

func findSymbol(library uintptr, name string) (uintptr, error) {
	return windows.GetProcAddress(windows.Handle(library), name)
}

func goString(text *byte) string { return windows.BytePtrToString(text) }
