//go:build linux && (amd64 || arm64)

// Package standin runs the Metal backend without a Mac, for tests. Mock classes
// stand behind the real shim, and on amd64 the real kernel sources run on the CPU
// or on an NVIDIA card.
//
// It catches wrong results, wrong bindings, most missing barriers, accesses past a
// buffer, and leaks. It is not Apple's compiler, and says nothing of speed.
package standin

import (
	"embed"
	"io/fs"
	"os"
	"testing"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/heddle/heddle/backend/internal/gpu/kernels"
	cuda "github.com/heddle/heddle/backend/internal/gpu/standin"
	"github.com/heddle/heddle/backend/metal/internal/mtl"
	"github.com/heddle/heddle/backend/metal/internal/objc"
	"github.com/heddle/heddle/internal/testenv"
)

//go:embed native
var native embed.FS

// A Mock is the state of the mock classes, which all of a process shares.
type Mock struct {
	Objects, Bytes, Misuses, Commits       int64
	MaxBuffer, WorkingSet, Lanes           int64
	ResidencySets, ResidentBytes, Requests int64
	FailingCommit                          int64
	Groups, Threads                        objc.Size
	compile                                uintptr
	card                                   struct{ kernel, buffer, dispatch, copy, commit uintptr }
}

// LibraryVariable names a mock that is built already, for a test under emulation or on a card.
const LibraryVariable = "HEDDLE_TEST_METAL_MOCK"

// Files returns the stand-in's sources, by their base names.
func Files() kernels.Unit {
	unit := kernels.Unit{}
	entries, _ := fs.ReadDir(native, "native") // it is embedded
	for _, e := range entries {
		unit[e.Name()], _ = native.ReadFile("native/" + e.Name())
	}
	return unit
}

// BuildMock compiles the mock classes with a GCC.
func BuildMock(t testing.TB, compiler string) string {
	t.Helper()
	path, err := cuda.Build(testenv.Tool(t, compiler), Files(), "mock.so", "-std=gnu11", "-shared", "-fPIC", "-O1", "-Wall", "-Werror", "-Wno-sign-compare", "mock.m", "-lobjc")
	if err != nil {
		testenv.Missing(t, "%s cannot build Objective-C: %v", compiler, err)
	}
	return path
}

// Load puts the mock in Metal's place. The test fails if it leaks an object or
// misuses one, and the mock's settings are restored when it ends.
func Load(t testing.TB) *Mock {
	t.Helper()
	path := os.Getenv(LibraryVariable)
	if path == "" {
		path = BuildMock(t, "gcc")
	}
	mtl.Libraries = []string{path}
	library, err := purego.Dlopen(path, purego.RTLD_NOW)
	if err != nil {
		t.Fatal(err)
	}
	address, err := purego.Dlsym(library, "mock")
	if err != nil {
		t.Fatal(err)
	}
	m := (*Mock)(unsafe.Pointer(objc.Pointer(address)))
	before := *m
	t.Cleanup(func() {
		if m.Objects != before.Objects || m.Bytes != before.Bytes || m.Misuses != before.Misuses {
			t.Errorf("the mock went from %+v to %+v", before, *m)
		}
		m.ResidencySets = before.ResidencySets
		m.MaxBuffer, m.WorkingSet, m.Lanes, m.compile, m.card = before.MaxBuffer, before.WorkingSet, before.Lanes, before.compile, before.card
	})
	return m
}
