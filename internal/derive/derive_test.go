package derive

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/heddle/heddle/tensor"
)

func TestATruncatedSourceIsNeverACleanEnd(t *testing.T) {
	for _, kept := range []int{0, 8, 15} {
		src, err := tensor.NewSource(tensor.F16, tensor.Shape{2, 4}, bytes.NewReader(make([]byte, kept)), 0)
		if err != nil {
			t.Fatal(err)
		}
		for _, derived := range []tensor.Source{Widen(src), Transpose(src), Sliced{src, 1, 2, 4}} {
			_, err := io.ReadAll(io.NewSectionReader(derived, 0, 1<<10))
			if !errors.Is(err, io.ErrUnexpectedEOF) || !strings.Contains(err.Error(), "cut short") {
				t.Errorf("%T of %d bytes: got %v, want it cut short", derived, kept, err)
			}
		}
	}
}
