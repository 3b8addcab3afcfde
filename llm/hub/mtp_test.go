package hub

import (
	"io"
	"testing"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/modeltest"
)

func TestAnMTPBlockComesWithAModelThatLacksIt(t *testing.T) {
	f := must(modeltest.Open("qwen35", "q4_0"))
	whole := must(io.ReadAll(must(gguf.Image(f.Metadata, f.Tensors))))
	model, block, err := modeltest.SplitMTP(f)
	must(0, err)
	for name, c := range map[string]struct {
		model, block []byte
		fetched      bool
		want         llm.Drafter
	}{
		"apart":   {model, block, true, llm.DrafterMTP},
		"within":  {whole, block, false, llm.DrafterMTP},
		"damaged": {model, []byte("no model"), false, llm.DrafterSuffix},
	} {
		m := newMock(t, map[string][]byte{"M-Q4_0.gguf": c.model, "mtp-M-Q8_0.gguf": c.block})
		opened := must(Open(t.Context(), repository, &llm.Options{Context: 64}, &m.opts))
		defer opened.Close()
		if fetched := must(List(&m.opts))[0].Bytes >= int64(len(c.model)+len(block)); fetched != c.fetched || opened.Info().Drafter != c.want {
			t.Errorf("%s: the block is fetched: %v, and the model drafts by %q", name, fetched, opened.Info().Drafter)
		}
	}
}
