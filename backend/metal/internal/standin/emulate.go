//go:build linux && amd64

package standin

import (
	"fmt"
	"maps"
	"regexp"
	"strconv"
	"strings"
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
	m.compile, editSource = compileHook(), edit
	return m
}

var editSource func(string) string

var compileHook = sync.OnceValue(func() uintptr {
	return purego.NewCallback(func(text, result *byte, capacity int) (ok uintptr) {
		source := unix.BytePtrToString(text)
		if editSource != nil {
			source = editSource(source)
		}
		reply, err := compile(source)
		if ok = 1; err != nil {
			reply, ok = err.Error(), 0
		}
		buffer := unsafe.Slice(result, capacity)
		buffer[copy(buffer[:capacity-1], reply)] = 0
		return ok
	})
})

var (
	signature  = regexp.MustCompile(`(?s)kernel void (\w+)\((.*?),\s+POSITION\)`)
	parameter  = regexp.MustCompile(`(\S.*?)([*&]) \w+ \[\[buffer\((\d+)\)\]\],?`)
	groupArray = regexp.MustCompile(`(?m)^(\s+)threadgroup (\w+ \w+\[.*\];)$`)
)

// compile builds a library as C++, with an entry point for each kernel that takes
// its arguments from the buffers that its signature names.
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

	var text strings.Builder
	text.WriteString(groupArray.ReplaceAllString(source, "${1}static $2"))
	text.WriteString(`
#include "binding.h"
extern "C" void launch(const char*, void (*)(const void*), unsigned, unsigned, const Binding*, Size, Size, char*, unsigned long);
`)
	for _, kernel := range signature.FindAllStringSubmatch(source, -1) {
		var arguments, params string
		var declared uint32
		for _, p := range parameter.FindAllStringSubmatch(kernel[2], -1) {
			if p[2] == "&" {
				arguments, params = arguments+"*", p[1]
			}
			index, _ := strconv.Atoi(p[3]) // it is digits
			arguments += fmt.Sprintf("(%s*)((const Binding*)bindings)[%d].data, ", p[1], index)
			declared |= 1 << index
		}
		fmt.Fprintf(&text, `
extern "C" void run_%[1]s(const Binding* bindings, Size groups, Size threads, char* failure, unsigned long capacity) {
  launch("%[1]s", [](const void* bindings) {
    standin::Block* block = standin::self->block;
    block->awaited = true;
    %[1]s(%[2]suint3{block->index.x, block->index.y, block->index.z}, standin::self->index.x);
  }, %[3]d, sizeof(%[4]s), bindings, groups, threads, failure, capacity);
}
`, kernel[1], arguments, declared, params)
	}
	unit["library.cpp"] = []byte(text.String())
	return cuda.Build(Compiler, unit, "library.so", "-std=c++14", "-shared", "-fPIC", "-O1", "-march=x86-64-v3", "-ffp-contract=off",
		"-fno-strict-aliasing", "-Wall", "-Werror", "-Wno-unknown-attributes", "-Wno-unused-const-variable", "-Wno-psabi",
		"-fsanitize=alignment", "-fsanitize-trap=alignment", "-I.", "library.cpp", runner, fibers)
}
