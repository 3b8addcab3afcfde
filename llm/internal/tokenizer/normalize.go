package tokenizer

import (
	"strings"

	"golang.org/x/text/unicode/norm"
)

// A normalizer rewrites ordinary text so that the model's tokens spell it.
type normalizer interface {
	normalize(dst *normalized, text string)
}

// normalized is text as a normalizer has rewritten it.
type normalized struct {
	text []byte

	// With locating, origins has for each byte the part of the source that it stands for.
	locating bool
	origins  []Span
}

func (n *normalized) reset() { n.text, n.origins = n.text[:0], n.origins[:0] }

// keep adds the part of the source that begins at start, unchanged.
func (n *normalized) keep(part string, start int) {
	n.text = append(n.text, part...)
	for i := 0; n.locating && i < len(part); i++ {
		n.origins = append(n.origins, Span{start + i, start + i + 1})
	}
}

// replace adds what takes the place of a part of the source.
func (n *normalized) replace(text string, origin Span) {
	n.text = append(n.text, text...)
	n.attribute(origin)
}

// attribute gives an origin to the bytes that have none yet.
func (n *normalized) attribute(origin Span) {
	for n.locating && len(n.origins) < len(n.text) {
		n.origins = append(n.origins, origin)
	}
}

// absorb has the last byte stand for the source up to end.
func (n *normalized) absorb(end int) {
	if n.locating {
		n.origins[len(n.origins)-1].End = end
	}
}

// plainNormalizer is that of BPE and of SentencePiece's BPE, which change little.
type plainNormalizer struct {
	compose    bool // to NFC
	spaceMarks bool // are spaces
}

func (p plainNormalizer) normalize(dst *normalized, text string) {
	for at := 0; at < len(text); {
		end := len(text)
		if p.compose {
			end = at + norm.NFC.QuickSpanString(text[at:])
		}
		if end == at {
			end += norm.NFC.NextBoundaryInString(text[at:], true)
			if composed := norm.NFC.String(text[at:end]); composed != text[at:end] {
				if p.spaceMarks {
					composed = strings.ReplaceAll(composed, spaceMark, " ")
				}
				dst.replace(composed, Span{at, end})
				at = end
			}
		}
		for at < end {
			before, found := text[at:end], false
			if p.spaceMarks {
				before, _, found = strings.Cut(before, spaceMark)
			}
			dst.keep(before, at)
			if at += len(before); found {
				dst.replace(" ", Span{at, at + len(spaceMark)})
				at += len(spaceMark)
			}
		}
	}
}
