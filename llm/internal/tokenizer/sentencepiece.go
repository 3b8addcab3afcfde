package tokenizer

import (
	"math"
	"strings"
)

// spaceMark is how SentencePiece and WordPiece vocabularies write a space.
const spaceRune, spaceMark = '▁', "▁"

// sentencePiece joins the neighbours that spell the token of the highest score.
type sentencePiece struct {
	*vocabulary
	ranks  []uint32
	bytes  [256]int32
	byWord bool // see [vocabulary.splitsAtSpaces]
}

func newSentencePiece(v *vocabulary, scores []float32) *sentencePiece {
	s := &sentencePiece{vocabulary: v, ranks: make([]uint32, v.Len()), bytes: v.byteTokens(), byWord: v.splitsAtSpaces()}
	for id := range s.ranks {
		if id < len(scores) {
			s.ranks[id] = descending(scores[id])
		}
	}
	return s
}

// descending maps scores to integers in the opposite order.
func descending(score float32) uint32 {
	if score < 0 {
		return math.Float32bits(score)
	}
	return math.MaxInt32 &^ math.Float32bits(score)
}

func (s *sentencePiece) join(_, _ int32, text string) (int32, uint32) {
	id := s.lookup(text)
	if id == None {
		return None, 0
	}
	return id, s.ranks[id]
}

func (s *sentencePiece) encode(e *encoder, text string) {
	for text != "" {
		end := len(text)
		if s.byWord {
			end = wordEnd(text)
		}
		e.splitRunes(text[:end], s.vocabulary)
		e.merge(text[:end], s, &s.bytes)
		text = text[end:]
	}
}

// splitsAtSpaces reports whether no token has a space after something else. Nothing
// then joins across the start of a word, and each can be encoded alone.
func (v *vocabulary) splitsAtSpaces() bool {
	for id, k := range v.kinds {
		if token := v.Spelling(int32(id)); k == Normal && wordEnd(token) < len(token) {
			return false
		}
	}
	return true
}

// wordEnd returns the size of the first word, with any spaces before it.
func wordEnd(text string) int {
	rest := strings.TrimLeft(text, " ")
	if i := strings.IndexByte(rest, ' '); i >= 0 {
		return len(text) - len(rest) + i
	}
	return len(text)
}
