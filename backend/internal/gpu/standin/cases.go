package standin

import (
	"slices"
	"strings"

	"github.com/heddle/heddle/backend/internal/gpu/kernels"
	"github.com/heddle/heddle/tensor"
)

// Rare reports whether a conformance case is of a weight type that only the larger
// modules have, which are slow to build.
func Rare(name string) bool {
	return slices.ContainsFunc(strings.Split(name, "/"), func(word string) bool {
		t, err := tensor.ParseType(word)
		return err == nil && t.BlockSize() > 1 && !kernels.Common(t)
	})
}
