package checkpoint

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/modelfile"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/tokenizer"
)

// A vocabulary is a tokenizer in GGUF's terms. It has a token for each row of the embedding.
type vocabulary struct {
	model, pre string
	prepend    string // where a space goes before text, as a Metaspace pre-tokenizer names it
	tokens     []string
	types      []int32
	scores     []float32 // SentencePiece only
	merges     []string  // ranked BPE only
	characters []byte    // Unigram's character map

	ids      map[string]int     // by the checkpoint's spelling
	roles    map[string]int     // such as "bos"
	switches map[string]bool    // such as "add_bos_token"
	lists    map[string][]int32 // of tokens, such as "suppress_tokens"
}

func newVocabulary(size int) *vocabulary {
	v := &vocabulary{
		pre: "default", tokens: make([]string, size), types: slices.Repeat([]int32{tokenizer.Unused}, size),
		ids: make(map[string]int), roles: make(map[string]int), switches: make(map[string]bool), lists: make(map[string][]int32),
	}
	for id := range v.tokens {
		v.tokens[id] = fmt.Sprintf("[PAD%d]", id)
	}
	return v
}

func (v *vocabulary) put(id int, text string, kind int32) error {
	if id < 0 || id >= len(v.tokens) {
		return fmt.Errorf("the token %.50q has id %d, but vocab_size is %d", text, id, len(v.tokens))
	}
	v.tokens[id], v.types[id], v.ids[text] = text, kind, id
	return nil
}

// An addedToken is cut out of the text before the rest is tokenized.
type addedToken struct {
	ID      int
	Content string
	Special bool

	LStrip, RStrip bool // it swallows the white space on that side
	SingleWord     bool `json:"single_word"` // it is not found inside a word
}

func (v *vocabulary) add(t addedToken) error {
	if t.ID >= len(v.tokens) { // often a padding token, which the model never sees
		return nil
	}
	for list, set := range map[string]bool{"lstrip_token_ids": t.LStrip, "rstrip_token_ids": t.RStrip, "single_word_token_ids": t.SingleWord} {
		if set {
			v.lists[list] = append(v.lists[list], int32(t.ID))
		}
	}
	// Markers such as <|fim_prefix|> are often not flagged, yet users' text must not make them.
	marker := strings.HasPrefix(t.Content, "<|") && strings.HasSuffix(t.Content, "|>") ||
		strings.HasPrefix(t.Content, "<｜") && strings.HasSuffix(t.Content, "｜>")
	switch id, known := v.ids[t.Content]; {
	case known && id == t.ID && (v.types[id] == tokenizer.Unknown || v.types[id] == tokenizer.Control):
		return nil
	case t.Special || marker:
		return v.put(t.ID, t.Content, tokenizer.Control)
	case v.model == "llama":
		return v.put(t.ID, strings.ReplaceAll(t.Content, "▁", " "), tokenizer.UserDefined)
	}
	return v.put(t.ID, t.Content, tokenizer.UserDefined)
}

func (m *Model) describeTokenizer() error {
	v := newVocabulary(m.config.Vocabulary)
	var settings tokenizerSettings
	if err := settings.read(m.folder); err != nil {
		return err
	}
	if err := v.read(m.folder, &m.config.Format, &settings); err != nil {
		return err
	}
	if err := settings.apply(v); err != nil {
		return err
	}
	// Without this list, a reader must assume that Phi-3's tokens are as they were published.
	if architecture, _ := gguf.Get[string](m.Metadata, "general.architecture"); architecture == "phi3" {
		v.lists["rstrip_token_ids"] = append([]int32{}, v.lists["rstrip_token_ids"]...)
	}
	v.write(m.Metadata)
	return writeTemplates(m.Metadata, m.folder, settings.Templates)
}

// read takes the tokens from tokenizer.json, unless that stands for a SentencePiece
// model which is there too: the original has the true scores. Gemma 4's goes by the
// ranks of its merges instead.
func (v *vocabulary) read(folder fs.FS, format *hf.Format, settings *tokenizerSettings) error {
	ranked, name := format.RankedMerges, "tokenizer.json"
	var described *tokenizerFile
	if err := readOptional(folder, name, &described); err != nil {
		return err
	}
	if described == nil && settings.Class == tikTokenClass {
		lines, err := readLines(folder, tikTokenFile)
		if err != nil {
			return err
		}
		if err := v.readTikToken(lines); err != nil {
			return fmt.Errorf("%s: %w", tikTokenFile, err)
		}
		return nil
	}
	if described == nil || described.Model.ByteFallback && !ranked {
		switch data, err := modelfile.ReadFile(folder, "tokenizer.model"); {
		case err == nil:
			if err := v.readSentencePiece(data); err != nil {
				return fmt.Errorf("tokenizer.model: %w", err)
			}
		case !errors.Is(err, fs.ErrNotExist):
			return err
		case described == nil:
			if described, name, err = settings.assemble(folder, format.ModelType); err != nil {
				return err
			}
		}
	}
	if described != nil {
		if format.Speech {
			described.Processor = nil // it spells one of many prompts
		}
		if err := described.fill(v, ranked); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func (v *vocabulary) write(m *gguf.Metadata) {
	const prefix = "tokenizer.ggml."
	m.Set(prefix+"model", v.model)
	m.Set(prefix+"pre", v.pre)
	m.Set(prefix+"tokens", v.tokens)
	m.Set(prefix+"token_type", v.types)
	if v.prepend != "" {
		m.Set(prefix+"prepend_scheme", v.prepend)
	}
	if v.scores != nil {
		m.Set(prefix+"scores", v.scores)
	}
	if v.characters != nil {
		m.Set(prefix+"precompiled_charsmap", v.characters)
	}
	if v.merges != nil {
		m.Set(prefix+"merges", v.merges)
	}
	for _, name := range sortedKeys(v.lists) {
		slices.Sort(v.lists[name])
		m.Set(prefix+name, slices.Compact(v.lists[name])) // several files may describe a token
	}
	for _, role := range sortedKeys(v.roles) {
		m.Set(prefix+role+"_token_id", uint32(v.roles[role]))
	}
	for _, name := range sortedKeys(v.switches) {
		m.Set(prefix+name, v.switches[name])
	}
}
