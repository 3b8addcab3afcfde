package gpu_test

import (
	"flag"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend/backendtest"
	"github.com/heddle/heddle/backend/internal/gpu/kernels"
	"github.com/heddle/heddle/backend/internal/gpu/standin"
	"github.com/heddle/heddle/tensor"
)

var full = flag.Bool("full", false, "run the large conformance cases and the rarer weight types too")

func TestConformance(t *testing.T) {
	rare := func(word string) bool {
		t, err := tensor.ParseType(word)
		return err == nil && t.BlockSize() > 1 && !kernels.Common(t)
	}
	options := &backendtest.Options{Quick: !*full, Match: func(name string) bool {
		return *full || !slices.ContainsFunc(strings.Split(name, "/"), rare)
	}}
	if err := backendtest.TestDevice(t.Context(), standin.NewCard(t, standin.Options{Overlap: true}).Open(t), options); err != nil {
		t.Error(err)
	}
}
