package dense_test

import (
	"strings"
	"testing"

	"github.com/heddle/heddle/backend/backendtest"
	"github.com/heddle/heddle/backend/cuda"
	"github.com/heddle/heddle/backend/internal/gpu/dense"
	"github.com/heddle/heddle/backend/internal/gpu/standin"
)

func matching(prefixes ...string) func(string) bool {
	return func(name string) bool {
		for _, prefix := range prefixes {
			if strings.HasPrefix(name, prefix) {
				return true
			}
		}
		return false
	}
}

// The conformance cases are too small for every tile to be chosen.
func TestEveryKernelOnARealCard(t *testing.T) {
	for _, ptx := range []bool{false, true} {
		d, err := cuda.Open(&cuda.Options{PTX: ptx})
		if err != nil {
			t.Skip(err)
		}
		defer d.Close()
		dense.WithEachKernel(t, !ptx, func(t *testing.T) {
			if err := backendtest.TestDevice(t.Context(), d, &backendtest.Options{Match: matching("Half/", "Full/")}); err != nil {
				t.Error(err)
			}
		})
	}
}

// Many multiprocessors make a tile of 64 rows split K.
func TestEveryPortableKernel(t *testing.T) {
	d := standin.NewCard(t, standin.Options{Multiprocessors: 40}).Open(t)
	dense.WithEachKernel(t, false, func(t *testing.T) {
		if err := backendtest.TestDevice(t.Context(), d, &backendtest.Options{Match: matching("Half/Conv/deep", "Half/ConvTranspose/signal", "Half/ConvBlock/residual/13")}); err != nil {
			t.Error(err)
		}
	})
}
