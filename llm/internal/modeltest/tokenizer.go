package modeltest

import (
	"slices"

	"github.com/heddle/heddle/gguf"
)

var controlTokens = []string{"<|begin_of_text|>", "<|end_of_text|>", "<|im_start|>", "<|im_end|>"}

const chatML = `{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}`

// AddTokenizer describes a byte-level BPE tokenizer. Its tokens are the bytes,
// then the shortest runs of letters, with or without a space in front.
func AddTokenizer(meta *gguf.Metadata, size int) {
	const (
		normal, control = 1, 3
		space           = "Ġ"
	)
	// Bytes that do not print as themselves are spelt from U+0100 up.
	tokens, stand := make([]string, 0, size), rune(0x100)
	for b := range rune(256) {
		if b <= ' ' || 0x7f <= b && b <= 0xa0 || b == 0xad {
			b, stand = stand, stand+1
		}
		tokens = append(tokens, string(b))
	}
	letters := tokens['a' : 'z'+1]
	words, first := append([]string{space}, letters...), size-len(controlTokens)
	var merges []string
	for i := 0; len(tokens) < first; i++ {
		stem, letter := words[i/len(letters)], letters[i%len(letters)]
		merges = append(merges, stem+" "+letter)
		words = append(words, stem+letter)
		tokens = append(tokens, words[len(words)-1])
	}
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
