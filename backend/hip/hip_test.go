package hip_test

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend/backendtest"
	"github.com/heddle/heddle/backend/hip"
	"github.com/heddle/heddle/internal/testenv"
)

func expectRefusal(t *testing.T, want string) {
	t.Helper()
	if runtime.GOOS != "linux" {
		want = "only under Linux"
	}
	if n, err := hip.Count(); n != 0 || err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("Count gives %d and %v, want %q", n, err, want)
	}
	if _, err := hip.Open(nil); err == nil || !strings.HasPrefix(err.Error(), "hip:0: ") || !strings.Contains(err.Error(), want) {
		t.Errorf("Open gives %v, want %q", err, want)
	}
}

func TestNoROCmIsSaidPlainly(t *testing.T) {
	root := t.TempDir()
	t.Setenv("ROCM_PATH", root)
	expectRefusal(t, "ROCm 6 or 7 is not installed")

	// Each of these is preferred to those before it.
	for _, folder := range []string{"core-7.9/lib", "core-7.10/lib", "lib"} {
		library := filepath.Join(root, folder, "libamdhip64.so.7")
		if err := errors.Join(os.MkdirAll(filepath.Dir(library), 0o700), os.WriteFile(library, []byte("cut short"), 0o600)); err != nil {
			t.Fatal(err)
		}
		expectRefusal(t, "ROCm does not load: "+library)
	}
}

// TestTheRealRuntime gets as far as it can: every symbol is bound before cards are counted.
func TestTheRealRuntime(t *testing.T) {
	t.Setenv("ROCM_PATH", testenv.ROCm(t))
	if _, err := hip.Count(); err != nil {
		expectRefusal(t, "is installed, but no AMD card is visible")
		return
	}
	device, err := hip.Open(nil)
	if err != nil {
		t.Fatal(err)
	}
	defer device.Close()
	if err := backendtest.TestDevice(t.Context(), device, nil); err != nil {
		t.Fatal(err)
	}
}
