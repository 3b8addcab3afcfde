package tokenizer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/view"
)

// The limits on a vocabulary. The largest real ones have 262,144 tokens, of at most 1,024 bytes.
const (
	maxTokens     = 1 << 22
	maxTokenBytes = 1 << 13
	maxVocabulary = 1 << 28 // bytes in all
	// maxSpecialBytes bounds the search for a special token at each byte of a text.
	maxSpecialBytes = 1 << 9
	metadataPrefix  = "tokenizer.ggml."
)

// A loader reads the keys under metadataPrefix, and keeps the first error.
type loader struct {
	metadata *gguf.Metadata
	err      error
}

func get[T gguf.Value](l *loader, key string, fallback T) T {
	v, err := gguf.GetOr(l.metadata, metadataPrefix+key, fallback)
	l.err = cmp.Or(l.err, err)
	return v
}

// Load builds the tokenizer of a file. It keeps no reference to the file's metadata.
func Load(f *gguf.File) (*Tokenizer, error) {
	l, t := &loader{metadata: f.Metadata}, new(Tokenizer)
	var err error
	name, pre := get(l, "model", ""), get(l, "pre", "")
	t.normalizer = plainNormalizer{compose: get(l, "normalizer.nfc", false), spaceMarks: name != "gpt2"}
	if t.prependScheme = get(l, "prepend_scheme", ""); !slices.Contains([]string{"", "first", "always"}, t.prependScheme) {
		return nil, fmt.Errorf("tokenizer.ggml.prepend_scheme: %.40q is not supported; these are: first, always", t.prependScheme)
	}
	switch name {
	case "llama":
		err = l.sentencePiece(t)
	case "gpt2":
		err = l.bpe(t, pre, appendByteLevel)
		t.spacePrefix = t.prependScheme != ""
	case "gemma4":
		if err = l.bpe(t, name, appendSpaced); err == nil {
			t.model, t.addBOS = runeBPE{t.model.(*bpe)}, true
		}
	case "bert":
		err = l.wordPiece(t)
	case "t5":
		err = l.unigram(t)
	case "", "none", "no_vocab":
		err = errors.New("the file has no tokenizer")
	default:
		err = fmt.Errorf("tokenizer.ggml.model: the tokenizer %.40q is not supported; these are: llama, gpt2, gemma4, bert, t5", name)
	}
	if err := cmp.Or(l.err, err); err != nil {
		return nil, err
	}
	t.bos, t.addBOS = l.marker(&t.vocabulary, "bos", t.bos, t.addBOS)
	t.eos, t.addEOS = l.marker(&t.vocabulary, "eos", t.eos, t.addEOS)
	// Files of RoBERTa may be older than the key. Those of BERT and ModernBERT may set it for their one separator.
	t.twoSeparators = t.addEOS && get(l, "add_eos_token", name != "bert") && pre != "modern-bert" &&
		get(l, "add_sep_token", name == "t5" || name == "gpt2" && pre == "roberta-bpe")
	t.specials = newSpecials(&t.vocabulary)
	l.findEnds(t)
	l.findEdges(t)
	return t, l.err
}

func (l *loader) sentencePiece(t *Tokenizer) error {
	v := &t.vocabulary
	if err := l.vocabulary(v, appendSpaced); err != nil {
		return err
	}
	scores := get(l, "scores", []float32(nil))
	if scores != nil && len(scores) < v.Len() {
		return fmt.Errorf("tokenizer.ggml.scores: %d scores for %d tokens", len(scores), v.Len())
	}
	t.model = newSentencePiece(v, scores)
	t.bos, t.eos, t.separator = l.id(v, "bos", v.bySpelling("bos", 1)), l.id(v, "eos", v.bySpelling("eos", 2)), l.id(v, "seperator", None)
	t.addBOS, t.addEOS = get(l, "add_bos_token", true), get(l, "add_eos_token", false)
	t.spacePrefix = get(l, "add_space_prefix", true)
	return nil
}

func (l *loader) unigram(t *Tokenizer) error {
	v := &t.vocabulary
	if err := l.vocabulary(v, appendSpaced); err != nil {
		return err
	}
	scores, unknown := get(l, "scores", []float32(nil)), l.id(v, "unknown", v.bySpelling("unknown", None))
	if len(scores) < v.Len() {
		return fmt.Errorf("tokenizer.ggml.scores: %d scores for %d tokens", len(scores), v.Len())
	} else if unknown == None {
		return errors.New("tokenizer.ggml.unknown_token_id: Unigram needs a token for unknown characters")
	}
	u, err := newUnigram(v, slices.Clone(scores), unknown)
	if err != nil {
		return err
	}
	const key = metadataPrefix + "precompiled_charsmap"
	switch value, _ := l.metadata.Lookup(key); data := value.(type) {
	case nil:
	case []byte:
		u.characters, err = parseCharacterMap(data)
	case []int8:
		u.characters, err = parseCharacterMap(view.Bytes(data))
	default:
		err = errors.New("it is not a list of bytes")
	}
	if err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	if u.squeeze = get(l, "remove_extra_whitespaces", false); u.squeeze {
		t.prependScheme = "" // a space at the start is dropped, so it is no prefix
	}
	t.model, t.normalizer, t.spacePrefix = u, u, get(l, "add_space_prefix", true)
	t.bos, t.eos, t.separator = l.id(v, "bos", v.bySpelling("bos", None)), l.id(v, "eos", v.bySpelling("eos", None)), l.id(v, "seperator", None)
	t.addBOS, t.addEOS = get(l, "add_bos_token", true), get(l, "add_eos_token", true)
	return nil
}

func (l *loader) bpe(t *Tokenizer, preName string, unescape func([]byte, string) []byte) error {
	pre, err := newPreTokenizer(preName)
	if err != nil && preName != "" {
		return err
	}
	v := &t.vocabulary
	if err := l.vocabulary(v, unescape); err != nil {
		return err
	}
	merges, err := gguf.Get[[]string](l.metadata, metadataPrefix+"merges")
	if err != nil {
		return err
	}
	b, err := newBPE(v, merges, unescape)
	if err != nil {
		return err
	}
	if b.pre = pre; pre == nil {
		if b.pre, err = recognizePreTokenizer(merges); err != nil {
			return err
		}
	}
	t.bos, t.eos, t.separator = l.id(v, "bos", None), l.id(v, "eos", None), l.id(v, "seperator", None)
	t.model, t.addBOS, t.addEOS = b, get(l, "add_bos_token", b.pre.addBOS), get(l, "add_eos_token", false)
	return nil
}

func (l *loader) wordPiece(t *Tokenizer) error {
	v := &t.vocabulary
	if err := l.vocabulary(v, appendSpaced); err != nil {
		return err
	}
	w := &wordPiece{vocabulary: v, unknown: l.id(v, "unknown", v.bySpelling("unknown", 100)), lowercase: get(l, "normalizer.lowercase", true)}
	if w.stripAccents = get(l, "normalizer.strip_accents", w.lowercase); w.unknown == None {
		return errors.New("tokenizer.ggml.unknown_token_id: WordPiece needs a token for unknown words")
	}
	t.bos, t.separator = l.id(v, "bos", l.id(v, "cls", v.bySpelling("cls", 101))), l.id(v, "seperator", v.bySpelling("seperator", 102))
	t.model, t.normalizer, t.eos, t.addBOS, t.addEOS = w, w, t.separator, true, true
	return nil
}

func (l *loader) vocabulary(v *vocabulary, unescape func([]byte, string) []byte) error {
	tokens, types := get(l, "tokens", []string(nil)), get(l, "token_type", []int(nil))
	if len(tokens) == 0 || len(tokens) > maxTokens {
		return fmt.Errorf("tokenizer.ggml.tokens: %d tokens, not 1 to %d", len(tokens), maxTokens)
	}
	if types != nil && len(types) < len(tokens) {
		return fmt.Errorf("tokenizer.ggml.token_type: %d types for %d tokens", len(types), len(tokens))
	}
	ends := map[string]bool{}
	for _, spelling := range endSpellings {
		ends[spelling] = true
	}
	v.kinds, v.offsets = make([]kind, len(tokens)), make([]uint32, 1, len(tokens)+1)
	var text []byte
	for id, token := range tokens {
		if len(token) > maxTokenBytes || len(text) > maxVocabulary {
			return fmt.Errorf("tokenizer.ggml.tokens: token %d has more than %d bytes, or all have more than %d", id, maxTokenBytes, maxVocabulary)
		}
		b, spellsByte := parseByteToken(token)
		k := kind(Normal)
		switch {
		case ends[token]:
			k = Control
		case types == nil && spellsByte:
			k = Byte
		case types == nil:
		case types[id] < Normal || types[id] > Byte:
			k = Unused
		case kind(types[id]) != Byte || spellsByte:
			k = kind(types[id])
		}
		if (k == Control || k == Unknown || k == UserDefined) && len(token) > maxSpecialBytes {
			return fmt.Errorf("tokenizer.ggml.tokens: the special token %d has more than %d bytes", id, maxSpecialBytes)
		}
		switch k {
		case Normal:
			text = unescape(text, token)
		case Byte:
			text = append(text, b)
		default:
			text = append(text, token...)
		}
		v.kinds[id], v.offsets = k, append(v.offsets, uint32(len(text)))
	}
	v.text = string(text)
	v.index()
	return nil
}

// parseByteToken reads a token such as <0x0A>.
func parseByteToken(token string) (b byte, ok bool) {
	if len(token) != len("<0x0A>") || !strings.HasPrefix(token, "<0x") || token[5] != '>' {
		return 0, false
	}
	n, err := strconv.ParseUint(token[3:5], 16, 8)
	return byte(n), err == nil
}
