package whisper

import (
	"fmt"

	"github.com/heddle/heddle/llm/internal/model"
)

// The tiny model's window is one second, as is the toy's.
var tiny = []model.Example{example("whisper", model.Sizes{KVHeads: 4, HeadSize: 64}, 2, 80, 50)}

var synthetic = []model.Example{
	example("whisper-toy", model.Sizes{Layers: 2, Width: 128, Heads: 2, KVHeads: 2, HeadSize: 64, FeedForward: 256, Vocabulary: 384, Context: 32}, 2, 80, 50),
	example("whisper-base", published(6, 512), 6, 80, 1500),
	example("whisper-large-v3-turbo", published(4, 1280), 32, 128, 1500),
}

func published(layers, width int) model.Sizes {
	return model.Sizes{Layers: layers, Width: width, Heads: width / 64, KVHeads: width / 64, HeadSize: 64, FeedForward: 4 * width, Vocabulary: 51865, Context: 448}
}

// example takes the decoder's sizes, and those of the encoder that differ.
func example(name string, s model.Sizes, layers, bands, positions int) model.Example {
	control := []string{
		"<|endoftext|>", "<|startoftranscript|>", "<|en|>", "<|de|>", "<|translate|>", "<|transcribe|>",
		"<|startofprev|>", "<|nospeech|>", "<|notimestamps|>",
	}
	for i := range positions + 1 {
		control = append(control, fmt.Sprintf("<|%.2f|>", float64(i)/50))
	}
	s.Tied = true
	return model.Example{
		Name: name, Sizes: s, Control: control,
		With: "attn_q.bias attn_v.bias attn_output.bias cross_attn_q.bias cross_attn_output.bias ffn_up.bias ffn_down.bias",
		SizedKeys: func(s model.Sizes) map[string]any {
			return map[string]any{
				"audio.num_mel_bins": bands, "audio.context_length": positions, "audio.block_count": layers,
				"audio.feed_forward_length": s.FeedForward, "audio.attention.head_count": s.Heads,
				"end_token_id": s.Vocabulary - len(control),
			}
		},
	}
}
