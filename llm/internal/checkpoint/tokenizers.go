package checkpoint

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/tokenizer"
)

// A tokenizerFile is tokenizer.json, the format of the tokenizers library.
type tokenizerFile struct {
	Added        []addedToken `json:"added_tokens"`
	Normalizer   *stage       `json:"normalizer"`
	PreTokenizer *stage       `json:"pre_tokenizer"`
	Processor    *stage       `json:"post_processor"`
	Model        struct {
		Type         string
		Vocab        json.RawMessage // its form depends on the type
		Merges       []merge
		Unknown      string `json:"unk_token"`
		UnknownID    *int   `json:"unk_id"`
		Prefix       string `json:"continuing_subword_prefix"`
		Suffix       string `json:"end_of_word_suffix"`
		ByteFallback bool   `json:"byte_fallback"`
		WholeWords   bool   `json:"ignore_merges"`
	}

	// One of these takes the place of Model.Vocab, if the tokens came from an older file.
	ids    map[string]int
	pieces []piece
}

// A merge is written as "a b", or as ["a", "b"].
type merge [2]string

func (m *merge) UnmarshalJSON(data []byte) error {
	var joined string
	if json.Unmarshal(data, &joined) != nil {
		return json.Unmarshal(data, (*[2]string)(m))
	}
	m[0], m[1], _ = strings.Cut(joined, " ")
	return nil
}

// A stage is a normalizer, a pre-tokenizer or a post-processor.
type stage struct {
	Type                                   string
	Normalizers, Pretokenizers, Processors []*stage // of a Sequence

	Pattern     struct{ Regex, String string }
	Behavior    string
	Invert      bool
	Individual  bool   `json:"individual_digits"`
	PrefixSpace *bool  `json:"add_prefix_space"`
	UseRegex    *bool  `json:"use_regex"`
	Prepend     string `json:"prepend_scheme"`

	Content      string // that replaces Pattern
	CharacterMap []byte `json:"precompiled_charsmap"`

	Lowercase    bool
	StripAccents *bool `json:"strip_accents"`
	CleanText    *bool `json:"clean_text"`
	Ideographs   *bool `json:"handle_chinese_chars"`

	Single, Pair []struct{ SpecialToken *struct{ ID string } } // the templates around one text and two
	CLS, SEP     []any                                         // in their place, for BERT and RoBERTa: a token and its id
}

// flatten returns the stages that s runs, in order.
func (s *stage) flatten() (stages []*stage) {
	if s == nil {
		return nil
	}
	if s.Type != "Sequence" {
		return []*stage{s}
	}
	for _, inner := range slices.Concat(s.Normalizers, s.Pretokenizers, s.Processors) {
		stages = append(stages, inner.flatten()...)
	}
	return stages
}

// only fails if s runs a stage of any other type.
func (s *stage) only(what string, types ...string) error {
	for _, inner := range s.flatten() {
		if !slices.Contains(types, inner.Type) {
			return hf.Unsupported(what, inner.Type, types...)
		}
	}
	return nil
}

// fill completes v, whose tokens may have been read already.
func (t *tokenizerFile) fill(v *vocabulary, ranked bool) error {
	if v.model == "" {
		if err := t.fillModel(v); err != nil {
			return err
		}
		if ranked && v.model == "llama" {
			v.model, v.merges = "gemma4", t.merges()
		}
	}
	for _, added := range t.Added {
		if err := v.add(added); err != nil {
			return err
		}
	}
	for _, s := range t.PreTokenizer.flatten() {
		if s.Type == "Metaspace" && s.Prepend != "never" && v.model == "llama" {
			v.prepend = cmp.Or(s.Prepend, "always")
		}
	}
	return t.fillEnds(v)
}

func (t *tokenizerFile) fillModel(v *vocabulary) error {
	if t.Model.Type == "Unigram" || t.Model.Type == "" && t.Model.UnknownID != nil {
		return t.fillUnigram(v)
	}
	if !slices.Contains([]string{"", "BPE", "WordPiece"}, t.Model.Type) {
		return hf.Unsupported("the model", t.Model.Type, "BPE", "WordPiece", "Unigram")
	}
	ids := t.ids
	if ids == nil && json.Unmarshal(t.Model.Vocab, &ids) != nil || len(ids) == 0 {
		return errors.New("model.vocab does not map tokens to ids")
	}
	for _, text := range sortedKeys(ids) {
		if err := v.put(ids[text], text, tokenizer.Normal); err != nil {
			return err
		}
	}
	if id, ok := ids[t.Model.Unknown]; ok {
		v.roles["unknown"] = id
	}
	switch {
	case t.Model.Prefix == "##" && t.Model.Merges == nil: // old files name no type
		return t.fillWordPiece(v)
	case t.Model.Prefix != "" || t.Model.Suffix != "" || t.Model.Type == "WordPiece":
		return errors.New("its continuing_subword_prefix or end_of_word_suffix is not supported")
	case t.Model.ByteFallback:
		return t.fillSentencePiece(v)
	}
	return t.fillByteLevel(v)
}

// fillEnds notes the tokens that the post-processor puts around a text, and between two.
func (t *tokenizerFile) fillEnds(v *vocabulary) error {
	ends := map[string]string{} // by role
	if v.model == "bert" {
		ends["bos"], ends["eos"] = "[CLS]", "[SEP]"
	}
	for _, s := range t.Processor.flatten() {
		if len(s.CLS) > 0 && len(s.SEP) > 0 {
			ends["bos"], ends["eos"] = fmt.Sprint(s.CLS[0]), fmt.Sprint(s.SEP[0])
		}
		if s.Type == "RobertaProcessing" || len(s.Pair) == 6 && s.Pair[2].SpecialToken != nil && s.Pair[3].SpecialToken != nil && len(s.Single) == 3 {
			v.switches["add_sep_token"] = true
		}
		if len(s.Single) < 2 {
			continue
		}
		for _, inner := range s.Single[1 : len(s.Single)-1] {
			if inner.SpecialToken != nil {
				return fmt.Errorf("the post-processor adds %.50q, but only one token at each end of a text is supported", inner.SpecialToken.ID)
			}
		}
		for role, piece := range map[string]int{"bos": 0, "eos": len(s.Single) - 1} {
			if token := s.Single[piece].SpecialToken; token != nil {
				ends[role] = token.ID
			}
		}
	}
	if v.model != "bert" || v.switches["add_sep_token"] { // BERT's ends go without saying
		v.switches["add_bos_token"], v.switches["add_eos_token"] = ends["bos"] != "", ends["eos"] != ""
	}
	if v.model == "t5" && !v.switches["add_sep_token"] { // a reader would assume it
		v.switches["add_sep_token"] = false
	}
	if v.model == "bert" || v.switches["add_sep_token"] {
		ends[roleSeparator] = ends["eos"]
	}
	for _, role := range sortedKeys(ends) {
		id, ok := v.ids[ends[role]]
		if !ok {
			return fmt.Errorf("the post-processor adds %.50q, which is not among the %d tokens of vocab_size", ends[role], len(v.tokens))
		}
		v.roles[role] = id
	}
	return nil
}

func (t *tokenizerFile) merges() []string {
	merges := make([]string, len(t.Model.Merges))
	for i, m := range t.Model.Merges {
		merges[i] = m[0] + " " + m[1]
	}
	return merges
}

func (t *tokenizerFile) fillByteLevel(v *vocabulary) (err error) {
	if err := t.Normalizer.only("the normalizer", "NFC"); err != nil {
		return err
	}
	if len(t.Normalizer.flatten()) > 0 {
		v.switches["normalizer.nfc"] = true
	}
	v.model, v.merges = "gpt2", t.merges()
	if s := t.PreTokenizer; s != nil && s.Type == "ByteLevel" && s.PrefixSpace != nil && *s.PrefixSpace {
		v.prepend, s.PrefixSpace = "always", nil
	}
	v.pre, err = namePreTokenizer(t.PreTokenizer.flatten(), t.Model.WholeWords)
	return err
}

var bytePiece = regexp.MustCompile(`^<0x[0-9A-F]{2}>$`)

// fillSentencePiece turns the order of the merges back into scores.
func (t *tokenizerFile) fillSentencePiece(v *vocabulary) error {
	// Gemma splits at spaces once its normalizer has replaced them all.
	if s := t.PreTokenizer; s != nil && s.Type == "Split" && s.Pattern.String == " " && t.Normalizer != nil {
		t.PreTokenizer = nil
	}
	err := cmp.Or(t.Normalizer.only("the normalizer", "Prepend", "Replace"), t.PreTokenizer.only("the pre-tokenizer", "Metaspace"))
	if err != nil {
		return err
	}
	v.model, v.scores = "llama", slices.Repeat([]float32{-1e9}, len(v.tokens))
	for rank, m := range slices.Backward(t.Model.Merges) {
		if id, ok := v.ids[m[0]+m[1]]; ok {
			v.scores[id] = -float32(rank)
		}
	}
	for id, text := range v.tokens {
		if bytePiece.MatchString(text) {
			v.types[id] = tokenizer.Byte
		}
	}
	if id, ok := v.roles["unknown"]; ok {
		v.types[id] = tokenizer.Unknown
	}
	v.switches["add_space_prefix"] = slices.ContainsFunc(append(t.Normalizer.flatten(), t.PreTokenizer.flatten()...), func(s *stage) bool {
		return s.Type == "Prepend" || s.Type == "Metaspace" && s.Prepend != "never" && (s.PrefixSpace == nil || *s.PrefixSpace)
	})
	return nil
}

// fillWordPiece marks the starts of words, as GGUF does, instead of their continuations.
func (t *tokenizerFile) fillWordPiece(v *vocabulary) error {
	err := cmp.Or(t.Normalizer.only("the normalizer", "BertNormalizer"), t.PreTokenizer.only("the pre-tokenizer", "BertPreTokenizer"))
	if err != nil {
		return err
	}
	v.model = "bert"
	for id, text := range v.tokens {
		if rest, ok := strings.CutPrefix(text, "##"); ok && rest != "" {
			v.tokens[id] = rest
		} else if v.types[id] == tokenizer.Normal {
			v.tokens[id] = "▁" + text
		}
	}
	var lowercase, stripAccents bool
	for _, s := range t.Normalizer.flatten() {
		if s.CleanText != nil && !*s.CleanText || s.Ideographs != nil && !*s.Ideographs {
			return errors.New("a BertNormalizer without clean_text or handle_chinese_chars is not supported")
		}
		lowercase, stripAccents = s.Lowercase, *cmp.Or(s.StripAccents, &s.Lowercase)
	}
	v.switches["normalizer.lowercase"], v.switches["normalizer.strip_accents"] = lowercase, stripAccents
	return nil
}
