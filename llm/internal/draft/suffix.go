package draft

import (
	"context"
	"math/bits"
)

// Suffix drafts what a constraint forces, and otherwise what followed the end of the text
// when it last occurred. It reads nothing but the stream's own prompt and reply.
type Suffix struct {
	// Least is the lowest chance that a draft may have, once those before it stand.
	Least float64
}

// negligible is a chance that is worth a row on no device.
const negligible = 0.02

// Draft implements [Drafter].
func (d Suffix) Draft(_ context.Context, streams []*Stream, _ *Budget) {
	for _, s := range streams {
		if s.open() {
			d.extend(s)
		}
	}
}

func (d Suffix) extend(s *Stream) {
	try := func(token int32, k kind) bool { return s.record.chance(k) >= d.Least && s.add(token, k) }
	for next, length := longestMatch(s.text); s.open() && s.chance(s.drafts()) > negligible; {
		token, k := s.forced()
		copied := matched + min(kind(bits.Len(uint(length-1))), matchKinds-1)
		switch {
		case length > 0 && (token < 0 || s.record.chance(copied) > s.record.chance(k)) && try(s.text[next], copied):
		case token >= 0 && try(token, k):
		default:
			return
		}
		if length > 0 && s.text[next] == s.text[len(s.text)-1] {
			next, length = next+1, length+1
		} else {
			next, length = longestMatch(s.text)
		}
	}
}

// forced returns the token that the guide forces next, or -1.
func (s *Stream) forced() (int32, kind) {
	if s.Guide == nil {
		return -1, forced
	}
	token, sure := s.Guide.Forced()
	if sure {
		return token, forced
	}
	return token, spacing
}

// longMatch is a length beyond which a match predicts no better.
const longMatch = 32

// longestMatch finds the latest of the longest earlier occurrences of the text's end, and
// returns the position after it. It needs no index: the search reads four bytes for each
// token, where attention reads many kilobytes.
func longestMatch(text []int32) (next, length int) {
	last := len(text) - 1
	for i := last - 1; i >= 0 && length < longMatch; i-- {
		if text[i] != text[last] {
			continue
		}
		n := 1
		for n < longMatch && n <= i && text[i-n] == text[last-n] {
			n++
		}
		if n > length {
			next, length = i+1, n
		}
	}
	return next, length
}
