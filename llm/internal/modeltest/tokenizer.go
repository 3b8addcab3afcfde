package modeltest

import (
	"slices"
	"strings"

	"github.com/heddle/heddle/gguf"
)

var chatTokens = []string{"<|begin_of_text|>", "<|end_of_text|>", "<|im_start|>", "<|im_end|>"}

const chatML = `{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}`

// AddTokenizer describes a byte-level BPE tokenizer. Its tokens are the bytes,
// then the shortest runs of letters, with or without a space in front. Of a large vocabulary,
// a sixteenth is runs of punctuation, as in real ones: those are what a schema's mask has to try.
// Last come the given control tokens, or else those of a chat.
func AddTokenizer(meta *gguf.Metadata, size int, controlTokens ...string) {
	if controlTokens == nil {
		controlTokens = chatTokens
	}
	const (
		normal, control = 1, 3
		space           = "Ġ"
		leastWithMarks  = 1 << 14
	)
	// Bytes that do not print as themselves are spelt from U+0100 up.
	tokens, stand := make([]string, 0, size), rune(0x100)
	for b := range rune(256) {
		if b <= ' ' || 0x7f <= b && b <= 0xa0 || b == 0xad {
			b, stand = stand, stand+1
		}
		tokens = append(tokens, string(b))
	}
	var merges []string
	// spell adds the shortest runs of symbols after some beginnings, up to so many tokens.
	spell := func(runs, symbols []string, end int) {
		for i := 0; len(tokens) < end; i++ {
			stem, symbol := runs[i/len(symbols)], symbols[i%len(symbols)]
			merges, runs, tokens = append(merges, stem+" "+symbol), append(runs, stem+symbol), append(tokens, stem+symbol)
		}
	}
	letters, marks, first := slices.Clone(tokens['a':'z'+1]), strings.Split(`",:.[]{}\<(`, ""), size-len(controlTokens)
	spell(append([]string{space}, letters...), letters, first-size/leastWithMarks*leastWithMarks/16)
	spell(slices.Clone(marks), marks, first)
	types := slices.Concat(slices.Repeat([]int32{normal}, len(tokens)), slices.Repeat([]int32{control}, len(controlTokens)))

	meta.Set("tokenizer.ggml.model", "gpt2")
	meta.Set("tokenizer.ggml.pre", "llama-bpe")
	meta.Set("tokenizer.ggml.tokens", append(tokens, controlTokens...))
	meta.Set("tokenizer.ggml.token_type", types)
	meta.Set("tokenizer.ggml.merges", merges)
	meta.Set("tokenizer.ggml.bos_token_id", uint32(first))
	meta.Set("tokenizer.ggml.eos_token_id", uint32(size-1))
	meta.Set("tokenizer.chat_template", chatML)
}
