//go:build linux && amd64

package standin

import (
	"fmt"
	"maps"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	cuda "github.com/heddle/heddle/backend/internal/gpu/standin"
	"github.com/heddle/heddle/internal/testenv"
)

// Compiler is the Clang that stands in for Metal's compiler.
const Compiler = "clang++-19"

// Emulate is like [Load], and has kernels run. edit, if it is not nil, changes each
// library's source first.
func Emulate(t testing.TB, edit func(source string) string) *Mock {
	t.Helper()
	testenv.Tool(t, Compiler)
	m := Load(t)
	m.compileWith(func(source string) (string, error) {
		if edit != nil {
			source = edit(source)
		}
		return compile(source)
	})
	return m
}

// compileWith sets the function that builds a library and returns its path.
func (m *Mock) compileWith(f func(source string) (string, error)) {
	m.compile, compiler = compileHook(), f
}

var compiler func(string) (string, error)

var compileHook = sync.OnceValue(func() uintptr {
	return purego.NewCallback(func(text, result *byte, capacity int) (ok uintptr) {
		reply, err := compiler(unix.BytePtrToString(text))
		if ok = 1; err != nil {
			reply, ok = err.Error(), 0
		}
		leave(reply, result, capacity)
		return ok
	})
})

// leave writes a C string.
func leave(text string, to *byte, capacity int) {
	buffer := unsafe.Slice(to, capacity)
	buffer[copy(buffer[:capacity-1], text)] = 0
}

var (
	signature  = regexp.MustCompile(`(?s)kernel void (\w+)\((.*?),\s+POSITION\)`)
	parameter  = regexp.MustCompile(`(\S.*?)([*&]) \w+ \[\[buffer\((\d+)\)\]\],?`)
	groupArray = regexp.MustCompile(`(?m)^(\s+)threadgroup (\w+ \w+\[.*\];)$`)
)

// entries returns an entry point for each kernel, which takes its arguments from
// the buffers that its signature names.
func entries(source string) (text string) {
	for _, kernel := range signature.FindAllStringSubmatch(source, -1) {
		var arguments, params string
		var declared uint32
		for _, p := range parameter.FindAllStringSubmatch(kernel[2], -1) {
			index, _ := strconv.Atoi(p[3]) // it is digits
			if declared |= 1 << index; p[2] == "&" {
				arguments, params = arguments+fmt.Sprintf(", *(%s*)a.params", p[1]), p[1]
			} else {
				arguments += fmt.Sprintf(", (%s*)a.buffers[%d]", p[1], index)
			}
		}
		text += fmt.Sprintf("ENTRY(%s, %d, %s%s)\n", kernel[1], declared, params, arguments)
	}
	return text
}

// compile builds a library as C++.
func compile(source string) (string, error) {
	fibers, unit, err := cuda.Fibers()
	if err != nil {
		return "", err
	}
	maps.Copy(unit, Files())
	runner, err := cuda.Build("g++", unit, "runner.so", "-std=c++20", "-shared", "-fPIC", "-I.", "runner.cpp", fibers)
	if err != nil {
		return "", err
	}

	unit["library.cpp"] = []byte(groupArray.ReplaceAllString(source, "${1}static $2") + entries(source))
	return cuda.Build(Compiler, unit, "library.so", "-std=c++14", "-shared", "-fPIC", "-O1", "-march=x86-64-v3", "-ffp-contract=off",
		"-fno-strict-aliasing", "-Wall", "-Werror", "-Wno-unknown-attributes", "-Wno-unused-const-variable", "-Wno-psabi",
		"-fsanitize=alignment", "-fsanitize-trap=alignment", "-I.", "library.cpp", runner, fibers)
}
