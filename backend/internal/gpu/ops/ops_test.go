package ops_test

import (
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/backendtest"
	"github.com/heddle/heddle/backend/cuda"
	"github.com/heddle/heddle/backend/internal/gpu/standin"
)

func openCard(t testing.TB) backend.Device {
	t.Helper()
	d, err := cuda.Open(nil)
	if err != nil {
		t.Skip(err)
	}
	t.Cleanup(func() { d.Close() })
	return d
}

// onEachDevice runs a test on the stand-in, with enough multiprocessors that
// kernels split their work, and on a real card if there is one.
func onEachDevice(t *testing.T, test func(*testing.T, backend.Device)) {
	t.Run("standin", func(t *testing.T) { test(t, standin.NewCard(t, standin.Options{Multiprocessors: 40}).Open(t)) })
	t.Run("card", func(t *testing.T) { test(t, openCard(t)) })
}

func TestConformance(t *testing.T) {
	onEachDevice(t, func(t *testing.T, d backend.Device) {
		if err := backendtest.TestDevice(t.Context(), d, &backendtest.Options{Partial: true}); err != nil {
			t.Fatal(err)
		}
	})
}
