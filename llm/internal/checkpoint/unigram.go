package checkpoint

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/heddle/heddle/llm/internal/tokenizer"
)

// UnmarshalJSON reads a token of a Unigram model, which is written as ["text", score].
func (p *piece) UnmarshalJSON(data []byte) error {
	p.kind = tokenizer.Normal
	return json.Unmarshal(data, &[2]any{&p.text, &p.score})
}

// fillUnigram takes the forms in which the tokenizers library writes a SentencePiece model.
func (t *tokenizerFile) fillUnigram(v *vocabulary) error {
	pieces, unknown := t.pieces, t.Model.UnknownID
	switch {
	case pieces == nil && json.Unmarshal(t.Model.Vocab, &pieces) != nil:
		return errors.New("model.vocab does not list tokens with their scores")
	case unknown == nil || *unknown < 0 || *unknown >= len(pieces):
		return errors.New("model.unk_id names no token")
	case t.Model.ByteFallback:
		return errors.New("byte_fallback is not supported for Unigram")
	}
	pieces[*unknown].kind = tokenizer.Unknown
	err := cmp.Or(
		t.Normalizer.only("the normalizer", "Precompiled", "Replace", "Strip"),
		t.PreTokenizer.only("the pre-tokenizer", "WhitespaceSplit", "Metaspace"),
		v.putPieces(pieces),
	)
	if err != nil {
		return err
	}
	var prefix, squeeze, strips bool
	for _, s := range append(t.Normalizer.flatten(), t.PreTokenizer.flatten()...) {
		switch s.Type {
		case "Precompiled":
			v.characters = s.CharacterMap
		case "Replace":
			if squeeze = s.Pattern.Regex == " {2,}" && (s.Content == " " || s.Content == "▁"); !squeeze {
				return fmt.Errorf("a normalizer that replaces %.50q is not supported", s.Pattern.Regex+s.Pattern.String)
			}
		case "Strip":
			strips = true
		case "WhitespaceSplit":
			squeeze = true
		case "Metaspace":
			prefix = s.Prepend != "never" && (s.PrefixSpace == nil || *s.PrefixSpace)
		}
	}
	if strips && !squeeze {
		return errors.New("a Strip normalizer is supported only with one that joins runs of spaces")
	}
	if prefix && !squeeze {
		v.prepend = "always"
	}
	v.model, v.roles["unknown"] = "t5", *unknown
	v.switches["add_space_prefix"], v.switches["remove_extra_whitespaces"] = prefix, squeeze
	return nil
}
