package tokenizer

import (
	"context"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A Span is a range of a text's bytes.
type Span struct{ Start, End int }

// Locate is [Tokenizer.EncodeAtMost] that also gives the bytes of text that each token
// stands for. Neither end of the spans ever falls. What the tokenizer adds has an empty
// span, and the tokens of a character that was normalized all have the whole of it.
func (t *Tokenizer) Locate(ctx context.Context, text string, limit int, options Options) (ids []int32, spans []Span, whole bool, err error) {
	e := &encoder{ctx: ctx, normalized: normalized{locating: true}}
	if ids, whole, err = t.encodeAtMost(e, text, limit, options); err != nil {
		return nil, nil, false, err
	}
	if spans = e.spans[:len(ids)]; !whole && options.AddSpecial && t.addEOS && len(ids) > 0 {
		end := e.spans[max(len(ids)-2, 0)].End
		spans[len(ids)-1] = Span{end, end}
	}
	return slices.Clone(ids), slices.Clone(spans), whole, nil // which may be the starts of far longer lists
}

// addSpecial adds a token that is no part of the normalized text.
func (e *encoder) addSpecial(id int32, span Span) {
	if e.ids = append(e.ids, id); e.locating {
		e.spans = append(e.spans, span)
	}
}

// addUnknown adds a token for so many bytes of the normalized text that no token spells.
func (e *encoder) addUnknown(id int32, size int) {
	if e.locating {
		e.unknowns = append(e.unknowns, unknown{len(e.ids), size})
	}
	e.ids = append(e.ids, id)
}

type unknown struct{ index, size int }

// locate gives spans to the tokens that have none yet. They spell the normalized
// text, less any bytes that the vocabulary lacks, and its source began at offset.
func (e *encoder) locate(v *vocabulary, text string, offset int) {
	unknowns, end := e.unknowns, 0
	for i := len(e.spans); i < len(e.ids); i++ {
		start := end
		if len(unknowns) > 0 && unknowns[0].index == i {
			end, unknowns = start+unknowns[0].size, unknowns[1:]
		} else {
			spelling := v.Spelling(e.ids[i])
			start += strings.Index(text[start:], spelling)
			end = start + len(spelling)
		}
		span := Span{offset + e.origins[start].Start, offset + e.origins[end-1].End}
		if i > 0 { // a character may have become several words
			span.End = max(span.End, e.spans[i-1].End)
		}
		e.spans = append(e.spans, span)
	}
	e.unknowns = e.unknowns[:0]
}

// unspaced are the scripts that do not put spaces between words.
var unspaced = []*unicode.RangeTable{unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Thai, unicode.Lao, unicode.Khmer, unicode.Myanmar}

// Continues reports whether a token goes on with the word of the one before it, given
// the text and where the token begins there.
func (t *Tokenizer) Continues(before, id int32, text string, start int) bool {
	_, marksWords := t.model.(*wordPiece)
	switch piece := t.Piece(id); {
	case piece == "" || piece[0] == ' ':
		return false
	case marksWords:
		return t.kinds[id] == Normal
	case t.Piece(before) == " " || !utf8.RuneStart(piece[0]):
		return true
	}
	letter := func(r rune, _ int) bool {
		return unicode.In(r, unicode.L, unicode.M, unicode.N) && !unicode.In(r, unspaced...)
	}
	return letter(utf8.DecodeLastRuneInString(text[:start])) && letter(utf8.DecodeRuneInString(text[start:]))
}
