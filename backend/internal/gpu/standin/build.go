package standin

import (
	"embed"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/heddle/heddle/backend/internal/gpu/kernels"
)

//go:embed native
var native embed.FS

const compiler, platform = "g++", "standin"

var commonFlags = []string{"-std=c++20", "-shared", "-fPIC", "-march=x86-64-v3", "-I."}

// moduleFlags trade a little speed for quick compiles. A misaligned access
// traps, as it does on a card, and -g1 lets addr2line name its line.
var moduleFlags = []string{
	"-O1", "-g1", "-fvisibility=hidden", "-fno-strict-aliasing", "-fwrapv", "-fno-math-errno",
	"-fsanitize=alignment", "-fsanitize-undefined-trap-on-error",
}

var buildDriver = sync.OnceValues(func() (string, error) {
	unit, err := kernels.Sources().Unit("port/standin_abi.cuh", platform)
	if err != nil {
		return "", err
	}
	files, _ := fs.Glob(native, "native/*") // the pattern is valid
	for _, file := range files {
		if unit[file], err = native.ReadFile(file); err != nil {
			return "", err
		}
		// One translation unit reads the standard headers only once.
		unit["all.cpp"] = fmt.Appendf(unit["all.cpp"], "#include %q\n", file)
	}
	return build(unit, "libcuda.so.1", "all.cpp", "-O2", "-fno-semantic-interposition", "-fcf-protection=none")
})

// Image compiles a module. What the stand-in loads is the path of the result.
func Image(module string) ([]byte, error) {
	unit, err := kernels.Sources().Unit(module+".cu", platform)
	if err != nil {
		return nil, err
	}
	return buildModule(unit, module)
}

func buildModule(unit kernels.Unit, module string, macros ...string) ([]byte, error) {
	types, err := kernels.ParseTypes(os.Getenv("STANDIN_TYPES"))
	if err != nil {
		return nil, fmt.Errorf("STANDIN_TYPES: %w", err)
	}
	unit.KeepTypes(types)
	driver, err := buildDriver()
	if err != nil {
		return nil, err
	}
	path, err := build(unit, filepath.Base(module)+".so", slices.Concat(moduleFlags, macros, []string{driver, "-x", "c++", module + ".cu"})...)
	return []byte(path), err
}

// building keeps parallel tests from compiling the same file, or many at once.
var building sync.Mutex

func build(unit kernels.Unit, output string, args ...string) (string, error) {
	return Build(compiler, unit, output, slices.Concat(commonFlags, args)...)
}

// Build returns the path of a compiled unit, from the user's cache if it is there.
func Build(compiler string, unit kernels.Unit, output string, args ...string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	args = append([]string{"-o", output, "-Wl,--no-as-needed"}, args...)
	cache = filepath.Join(cache, "heddle-standin")
	folder := filepath.Join(cache, unit.Hash(append(args, compiler)...))
	path := filepath.Join(folder, output)

	building.Lock()
	defer building.Unlock()
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	if err := os.MkdirAll(cache, 0o777); err != nil {
		return "", err
	}
	workshop, err := os.MkdirTemp(cache, "build")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(workshop)
	if err := unit.Write(workshop); err != nil {
		return "", err
	}
	command := exec.Command(compiler, args...)
	command.Dir = workshop
	if messages, err := command.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%s %s: %w\n%s", compiler, strings.Join(args, " "), err, messages)
	}
	// If another process got there first, its result is as good.
	_ = os.Rename(workshop, folder)
	_, err = os.Stat(path)
	return path, err
}
