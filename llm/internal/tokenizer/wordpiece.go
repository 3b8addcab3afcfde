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

// A class says what BERT does with a character.
type class uint8

const (
	inWord class = iota
	blank
	dropped
	alone // it is a word by itself
)

func classOf(r rune) class {
	switch {
	case r == '\t' || r == '\n' || r == '\r' || unicode.Is(unicode.Z, r):
		return blank
	case r == utf8.RuneError || unicode.In(r, unicode.Cc, unicode.Cf, unicode.Co): // not what is unassigned, as a new emoji may be
		return dropped
	case standsAlone(r):
		return alone
	}
	return inWord
}

var asciiClasses = func() (classes [utf8.RuneSelf]class) {
	for r := range classes {
		classes[r] = classOf(rune(r))
	}
	return classes
}()

// normalize puts one space before each word.
func (w *wordPiece) normalize(dst *normalized, text string) {
	word := -1 // where the last one begins, or -1 once it has ended
	add := func(r rune, c class, origin Span) {
		switch {
		case c == blank:
			word = -1
			return
		case c == dropped:
			return
		case c == alone || word < 0:
			word = len(dst.text)
			dst.replace(" ", Span{origin.Start, origin.Start})
		case len(dst.text)-word > 1+utf8.UTFMax*maxWordRunes: // it is unknown already
			dst.absorb(origin.End)
			return
		}
		if c == alone {
			word = -1
		} else if w.lowercase {
			r = unicode.ToLower(r)
		}
		dst.text = utf8.AppendRune(dst.text, r)
		dst.attribute(origin)
	}
	var parts []byte
	for at := 0; at < len(text); {
		if b := text[at]; b < utf8.RuneSelf {
			add(rune(b), asciiClasses[b], Span{at, at + 1})
			at++
			continue
		}
		r, size := utf8.DecodeRuneInString(text[at:])
		origin := Span{at, at + size}
		if at += size; !w.stripAccents {
			add(r, classOf(r), origin)
			continue
		}
		parts = norm.NFD.AppendString(parts[:0], text[origin.Start:at])
		for _, r := range string(parts) {
			if !unicode.Is(unicode.Mn, r) {
				add(r, classOf(r), origin)
			} else if word >= 0 {
				dst.absorb(at)
			}
		}
	}
}

func (w *wordPiece) encode(e *encoder, text string) {
	for text != "" {
		word, start := text[:wordEnd(text)], len(e.ids)
		if text = text[len(word):]; !w.spell(e, word) {
			e.ids = e.ids[:start]
			e.addUnknown(w.unknown, len(word))
		}
	}
}

// spell adds the tokens of a word, and reports whether there were any for all of it.
func (w *wordPiece) spell(e *encoder, word string) bool {
	if len(word) > maxWordRunes && utf8.RuneCountInString(word[1:]) > maxWordRunes {
		return false
	}
	for word != "" {
		id, n := w.lookup(word), len(word)
		for id == None && n > 1 {
			n--
			id = w.lookup(word[:n])
		}
		if id == None {
			return false
		}
		e.ids, word = append(e.ids, id), word[n:]
	}
	return true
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
