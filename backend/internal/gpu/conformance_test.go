package gpu_test

import (
	"flag"
	"testing"

	"github.com/heddle/heddle/backend/backendtest"
	"github.com/heddle/heddle/backend/internal/gpu/standin"
)

var full = flag.Bool("full", false, "run the large conformance cases and the rarer weight types too")

func TestConformance(t *testing.T) {
	options := &backendtest.Options{Quick: !*full, Match: func(name string) bool { return *full || !standin.Rare(name) }}
	if err := backendtest.TestDevice(t.Context(), standin.NewCard(t, standin.Options{Overlap: true}).Open(t), options); err != nil {
		t.Error(err)
	}
}
