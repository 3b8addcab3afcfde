package qwen3

import (
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/llama"
)

// A reranker is a decoder that is asked whether a document answers a query. Its
// classifier holds the rows of the output matrix for "yes" and "no".
type reranker struct{ llama.Decoder }

// readReranker returns d, as a reranker if the model is one.
func readReranker(k *model.Keys, d llama.Decoder) model.Definition {
	if !k.ReadLabels() {
		return d
	}
	if len(k.Labels) != 2 {
		k.Fail("classifier.output_labels", "must be those of a reranker, yes and no")
	}
	return reranker{d}
}

func (r reranker) Tensors(s model.Schema) {
	r.Decoder.Tensors(s)
	s.Head("")
}

func (r reranker) Forward(b model.Builder) model.Outputs {
	out := r.Decoder.Forward(b)
	out.Hidden = b.Linear("cls.output", out.Hidden)
	return out
}
