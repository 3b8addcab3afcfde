package mtpfile

import (
	"strings"
	"testing"
)

func TestChoose(t *testing.T) {
	for _, c := range []struct{ model, paths, want string }{
		{"M-4B-Q4_K_M.gguf", "mtp-M-4B-BF16.gguf mtp-M-4B-Q8_0.gguf mtp-M-4B-Q4_K_M.gguf", "mtp-M-4B-Q4_K_M.gguf"},
		{"M-4B-UD-Q4_K_XL.gguf", "mtp-M-4B-BF16.gguf mtp-M-4B-Q8_0.gguf", "mtp-M-4B-Q8_0.gguf"},
		{"m-4b.IQ4_XS.gguf", "mtp-M-4B.gguf", "mtp-M-4B.gguf"},
		{"Q8_0/M-Q8_0-00001-of-00002.gguf", "other/mtp-M-Q8_0.gguf mtp-M-F16.gguf", "mtp-M-F16.gguf"},
		{"M-4B-Q4_K_M.gguf", "mtp-M-9B-Q4_K_M.gguf M-4B-Q8_0.gguf mtp-M-4B-Q8_0.gguf.part deeper/mtp-M-4B.gguf", ""},
	} {
		if got := Choose(c.model, strings.Fields(c.paths)); got != c.want {
			t.Errorf("%s goes with %q, want %q", c.model, got, c.want)
		}
	}
}
