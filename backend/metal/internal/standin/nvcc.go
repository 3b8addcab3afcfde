//go:build linux && amd64

package standin

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/heddle/heddle/backend/internal/gpu/kernels"
)

// CUDA's own headers use these words, so macros cannot remove them.
var (
	table        = regexp.MustCompile(`(?m)^constant (\w+ \w+\[)`)
	function     = regexp.MustCompile(`(?m)^(template <.*> )?(inline|kernel) `)
	addressSpace = regexp.MustCompile(`\b(device|threadgroup|thread|constant) `)
)

// asCUDA changes a library's qualifiers, and nothing else of it.
func asCUDA(source string) string {
	source = strings.Replace(source, "#include <metal_stdlib>", "", 1) + entries(source)
	source = groupArray.ReplaceAllString(source, "${1}__shared__ $2")
	source = table.ReplaceAllString(source, "__device__ const $1")
	source = function.ReplaceAllString(source, "${1}FUNCTION ")
	return "#include \"metal_cuda.h\"\nnamespace metal {\n" + addressSpace.ReplaceAllString(source, "") + "}\n"
}

// Cubin compiles a library with $NVCC for a compute capability such as 90, unless the
// user's cache has it, and returns its path. Calls may overlap.
func Cubin(source string, arch int) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	files := Files()
	unit := kernels.Unit{"library.cu": []byte(asCUDA(source)), "metal_cuda.h": files["metal_cuda.h"], "binding.h": files["binding.h"]}
	flags := []string{"-cubin", "-std=c++17", "-w", fmt.Sprint("-arch=sm_", arch), "library.cu"}
	cache = filepath.Join(cache, "heddle-metal")
	path := filepath.Join(cache, unit.Hash(flags...)+".cubin")
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	nvcc, err := exec.LookPath(cmp.Or(os.Getenv("NVCC"), "nvcc"))
	if err = cmp.Or(err, os.MkdirAll(cache, 0o777)); err != nil {
		return "", err
	}
	folder, err := os.MkdirTemp(cache, "build")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(folder)
	if err := unit.Write(folder); err != nil {
		return "", err
	}
	// conda-forge's nvcc does not know where its own headers are.
	command := exec.Command(nvcc, append(flags, "-I"+filepath.Join(filepath.Dir(nvcc), "../targets/x86_64-linux/include"))...)
	command.Dir = folder
	if messages, err := command.CombinedOutput(); err != nil {
		return "", fmt.Errorf("nvcc: %w\n%s", err, messages)
	}
	return path, os.Rename(filepath.Join(folder, "library.cubin"), path)
}
