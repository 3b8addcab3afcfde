package tokenizer

import (
	"math"
	"strings"
)

// spaceMark is how SentencePiece and WordPiece vocabularies write a space.
const spaceMark = "▁"

// sentencePiece joins the neighbours that spell the token of the highest score.
type sentencePiece struct {
	*vocabulary
	ranks []uint32
	bytes [256]int32
	// byWord is set if no token has a space after something else. Nothing
	// then joins across the start of a word, and each can be merged alone.
	byWord bool
}

func newSentencePiece(v *vocabulary, scores []float32) *sentencePiece {
	s := &sentencePiece{vocabulary: v, ranks: make([]uint32, v.Len()), bytes: v.byteTokens(), byWord: true}
	for id := range s.ranks {
		if id < len(scores) {
			s.ranks[id] = descending(scores[id])
		}
		if v.kinds[id] == Normal && strings.Contains(strings.TrimLeft(v.Spelling(int32(id)), " "), " ") {
			s.byWord = false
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
	text = strings.ReplaceAll(text, spaceMark, " ")
	for text != "" {
		end := len(text)
		if s.byWord {
			rest := strings.TrimLeft(text, " ")
			if i := strings.IndexByte(rest, ' '); i >= 0 {
				end -= len(rest) - i
			}
		}
		e.splitRunes(text[:end], s.vocabulary)
		e.merge(text[:end], s, &s.bytes)
		text = text[end:]
	}
}
