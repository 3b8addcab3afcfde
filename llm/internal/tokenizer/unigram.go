package tokenizer

import (
	"fmt"
	"math"
	"slices"
	"unicode"
	"unicode/utf8"
)

const (
	// unknownPenalty is how far below the rarest token SentencePiece scores an unknown character.
	unknownPenalty = 10
	// maxUnigramBytes bounds the lookups at each character. SentencePiece's default is 16 characters.
	maxUnigramBytes = 256
)

// unigram spells a text with the tokens whose scores have the greatest sum.
type unigram struct {
	*vocabulary
	scores       []float32
	unknown      int32
	unknownScore float64
	longest      [256]int // of the tokens that begin with each byte
	byWord       bool     // see [vocabulary.splitsAtSpaces]

	characters characterMap
	squeeze    bool // white space only separates words
}

func newUnigram(v *vocabulary, scores []float32, unknown int32) (*unigram, error) {
	u := &unigram{vocabulary: v, scores: scores, unknown: unknown, byWord: v.splitsAtSpaces()}
	for id, k := range v.kinds {
		switch token, score := v.Spelling(int32(id)), float64(scores[id]); {
		case k != Normal || token == "":
		case len(token) > maxUnigramBytes:
			return nil, fmt.Errorf("tokenizer.ggml.tokens: token %d has more than %d bytes", id, maxUnigramBytes)
		case math.IsNaN(score) || math.IsInf(score, 0):
			return nil, fmt.Errorf("tokenizer.ggml.scores: token %d has the score %v", id, score)
		default:
			u.longest[token[0]], u.unknownScore = max(u.longest[token[0]], len(token)), min(u.unknownScore, score)
		}
	}
	u.unknownScore -= unknownPenalty
	return u, nil
}

func (u *unigram) normalize(dst *normalized, text string) {
	spaceDue := u.squeeze && len(dst.text) > 0 // the prefix, too, waits for a word
	if spaceDue {
		dst.reset()
	}
	for at := 0; at < len(text); {
		size, result := u.characters.match(text[at:])
		if size == 0 {
			_, size = utf8.DecodeRuneInString(text[at:])
			result = text[at : at+size]
		}
		for _, r := range result {
			switch {
			case u.squeeze && (r == spaceRune || unicode.IsSpace(r)):
				spaceDue = spaceDue || len(dst.text) > 0
				continue
			case r == spaceRune:
				r = ' '
			case spaceDue:
				dst.replace(" ", Span{at, at})
				spaceDue = false
			}
			dst.text = utf8.AppendRune(dst.text, r)
			dst.attribute(Span{at, at + size})
		}
		at += size
	}
}

// A path is the best way to spell a word up to some byte, given by its last token.
type path struct {
	score float64
	id    int32
	size  int32 // of that token, or 0 while there is none
}

func (u *unigram) encode(e *encoder, text string) {
	for text != "" && e.ctx.Err() == nil {
		end := len(text)
		if u.byWord {
			end = wordEnd(text)
		}
		u.encodeWord(e, text[:end])
		text = text[end:]
	}
}

// encodeWord is the Viterbi algorithm. Of equally good paths it takes the one whose last token is longest.
func (u *unigram) encodeWord(e *encoder, word string) {
	e.paths = slices.Grow(e.paths[:0], len(word)+1)[:len(word)+1]
	best := e.paths
	clear(best)
	for start, step := 0, 1; start < len(word); step++ {
		if step%stepsPerCheck == 0 && e.ctx.Err() != nil {
			return
		}
		_, first := utf8.DecodeRuneInString(word[start:])
		for size := first; size <= min(max(u.longest[word[start]], first), len(word)-start); size++ {
			if start+size < len(word) && !utf8.RuneStart(word[start+size]) {
				continue
			}
			id, score := u.lookup(word[start:start+size]), u.unknownScore
			if id != None {
				score = float64(u.scores[id])
			} else if size > first {
				continue
			}
			if p := &best[start+size]; p.size == 0 || best[start].score+score > p.score {
				*p = path{best[start].score + score, id, int32(size)}
			}
		}
		start += first
	}

	// The path is turned round in place, so that each entry has the token that begins there.
	for end, last := len(word), best[len(word)]; end > 0; {
		end -= int(last.size)
		last, best[end] = best[end], last
	}
	for at := 0; at < len(word); {
		start := at
		if at += int(best[at].size); best[start].id != None {
			e.ids = append(e.ids, best[start].id)
			continue
		}
		for at < len(word) && best[at].id == None { // one token stands for a run of unknown characters
			at += int(best[at].size)
		}
		e.addUnknown(u.unknown, at-start)
	}
}
