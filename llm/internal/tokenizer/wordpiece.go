package tokenizer

import (
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// maxWordRunes is the length beyond which BERT calls a word unknown.
const maxWordRunes = 100

// wordPiece is BERT's tokenizer: it spells each word with the longest tokens
// that fit. A token that begins a word has a leading space.
type wordPiece struct {
	*vocabulary
	unknown                 int32
	lowercase, stripAccents bool
}

func (w *wordPiece) encode(e *encoder, text string) {
	if w.stripAccents {
		text = norm.NFD.String(text)
	}
	word := append(make([]byte, 0, 64), ' ')
	flush := func() {
		if len(word) > 1 {
			e.ids = w.appendWord(e.ids, string(word))
			word = word[:1]
		}
	}
	for _, r := range text {
		switch {
		case r == '\t' || r == '\n' || r == '\r' || unicode.Is(unicode.Z, r):
			flush()
		case r == utf8.RuneError || !unicode.IsGraphic(r) || w.stripAccents && unicode.Is(unicode.Mn, r):
		case standsAlone(r):
			flush()
			word = utf8.AppendRune(word, r)
			flush()
		case len(word) > 1+utf8.UTFMax*maxWordRunes: // it is unknown already
		case w.lowercase:
			word = utf8.AppendRune(word, unicode.ToLower(r))
		default:
			word = utf8.AppendRune(word, r)
		}
	}
	flush()
}

func (w *wordPiece) appendWord(ids []int32, word string) []int32 {
	if utf8.RuneCountInString(word[1:]) > maxWordRunes {
		return append(ids, w.unknown)
	}
	start := len(ids)
	for word != "" {
		id, n := w.lookup(word), len(word)
		for id == None && n > 1 {
			n--
			id = w.lookup(word[:n])
		}
		if id == None {
			return append(ids[:start], w.unknown)
		}
		ids, word = append(ids, id), word[n:]
	}
	return ids
}

// standsAlone reports whether r is a word by itself: punctuation, an ASCII symbol or an ideograph.
func standsAlone(r rune) bool {
	return unicode.IsPunct(r) || r < utf8.RuneSelf && unicode.IsSymbol(r) || unicode.Is(ideographs, r)
}

var ideographs = &unicode.RangeTable{
	R16: []unicode.Range16{{Lo: 0x3400, Hi: 0x4dbf, Stride: 1}, {Lo: 0x4e00, Hi: 0x9fff, Stride: 1}, {Lo: 0xf900, Hi: 0xfaff, Stride: 1}},
	R32: []unicode.Range32{
		{Lo: 0x20000, Hi: 0x2a6df, Stride: 1}, {Lo: 0x2a700, Hi: 0x2b81f, Stride: 1},
		{Lo: 0x2b920, Hi: 0x2ceaf, Stride: 1}, {Lo: 0x2f800, Hi: 0x2fa1f, Stride: 1},
	},
}
