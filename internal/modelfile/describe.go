package modelfile

import (
	"bytes"
	"fmt"
)

// Prefix is how many bytes Describe looks at.
const Prefix = 64

// Describe says what a file that starts with these bytes is, as a clause.
func Describe(start []byte) string {
	text := bytes.TrimLeft(start, "\ufeff \t\r\n")
	starts := func(s string) bool { return bytes.HasPrefix(text, []byte(s)) }
	switch {
	case len(start) == 0:
		return "it is empty"
	case starts("version https://git-lfs"):
		return `it is a Git LFS pointer; "git lfs pull" fetches the real file`
	case starts("GGUF"):
		return "it is a GGUF file"
	case starts("lmgg"), starts("fmgg"), starts("tjgg"):
		return "it has the older GGML format"
	case starts("PK\x03\x04"):
		return "it is a zip archive, such as a PyTorch checkpoint"
	case len(start) > 8 && start[7] == 0 && start[8] == '{':
		return "it is a safetensors file"
	case starts("<"):
		return "it is an HTML page, probably from a failed download"
	case starts("{"):
		return "it is JSON text"
	}
	return fmt.Sprintf("it starts with %q", start[:min(len(start), 16)])
}
