package modeltest

import (
	"fmt"
	"io"
	"strings"

	"github.com/heddle/heddle/gguf"
)

// SplitMTP returns a model's file without its block for multi-token prediction, and the
// file of that block alone, as llama.cpp's converter writes them.
func SplitMTP(f *gguf.File) (model, block []byte, err error) {
	architecture, _ := gguf.Get[string](f.Metadata, "general.architecture")
	blocks, _ := gguf.Get[int](f.Metadata, architecture+".block_count")
	without := new(gguf.Metadata)
	for key, value := range f.Metadata.All() {
		if !strings.HasSuffix(key, ".nextn_predict_layers") {
			without.Set(key, value)
		}
	}
	without.Set(architecture+".block_count", uint32(blocks-1))

	write := func(metadata *gguf.Metadata, wantsBlock bool) ([]byte, error) {
		var tensors []gguf.Tensor
		for _, t := range f.Tensors {
			if !strings.HasPrefix(t.Name, "blk.") || strings.HasPrefix(t.Name, fmt.Sprintf("blk.%d.", blocks-1)) == wantsBlock {
				tensors = append(tensors, t)
			}
		}
		image, err := gguf.Image(metadata, tensors)
		if err != nil {
			return nil, err
		}
		return io.ReadAll(image)
	}
	if model, err = write(without, false); err == nil {
		block, err = write(f.Metadata, true)
	}
	return model, block, err
}
