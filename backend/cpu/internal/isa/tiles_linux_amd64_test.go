package isa

import (
	"os"
	"os/exec"
	"slices"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The permission cannot be given back, so this looks at a new process.
func TestACapBelowAMXAsksForNoTiles(t *testing.T) {
	if os.Getenv("HEDDLE_TEST_CHILD") == "" {
		if !slices.Contains(Available(), AMX) {
			t.Skip("needs AMX")
		}
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run", t.Name())
		child.Env = append(os.Environ(), "HEDDLE_TEST_CHILD=1")
		if output, err := child.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		return
	}
	const getPermission = 0x1022 // ARCH_GET_XCOMP_PERM
	for _, want := range []Level{AVX512, AMX} {
		t.Setenv("HEDDLE_CPU", want.String())
		got, err := Choose()
		var features uint64
		_, _, errno := unix.Syscall(unix.SYS_ARCH_PRCTL, getPermission, uintptr(unsafe.Pointer(&features)), 0)
		if permitted := features>>tileData&1 == 1; got != want || err != nil || errno != 0 || permitted != want.Tiles() {
			t.Errorf("HEDDLE_CPU=%v: got %v, %v, and the features %#x, %v", want, got, err, features, errno)
		}
	}
}
