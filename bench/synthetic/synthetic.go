package synthetic

import (
	"io/fs"

	"github.com/heddle/heddle/llm/llmtest"
)

// FS returns a file system with a GGUF file for each name SHAPE:TYPE, such as
// "llama-1b:q4_k_m". The shapes are llama-1b (Llama 3.2 1B), llama-8b (Llama 3.1
// 8B) and llama-tiny, and the types are those of package convert.
//
// The files are computed as they are read, and take no room. Copied to disk, they
// load in llama.cpp. Their weights may differ between releases.
func FS() fs.FS { return llmtest.Synthetic() }
