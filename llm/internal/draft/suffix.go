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

// Around returns the drafters that go with a model. A match that is nearly sure makes the
// model's passes needless, and any other may go on from the model's drafts.
func Around(m *Model) []Drafter {
	const nearlySure = 0.85
	return []Drafter{Suffix{Least: nearlySure}, m, Suffix{}}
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
	for match := longestMatch(s.text); s.open() && s.chance(s.drafts()) > negligible; {
		token, k := s.forced()
		copied := match.kind()
		switch {
		case match.length > 0 && (token < 0 || s.record.chance(copied) > s.record.chance(k)) && try(s.text[match.next], copied):
		case token >= 0 && try(token, k):
		default:
			return
		}
		if match.length > 0 && s.text[match.next] == s.text[len(s.text)-1] {
			match.next, match.length, match.disputed = match.next+1, match.length+1, false
		} else {
			match = longestMatch(s.text)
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

// A match is an earlier occurrence of the end of a text.
type match struct {
	next, length int  // the position after it, and its tokens
	disputed     bool // another that is as long goes on differently
}

func (m match) kind() kind {
	if m.disputed {
		return disputed
	}
	return matched + min(kind(bits.Len(uint(m.length-1))), matchKinds-1)
}

// longestMatch finds the latest of the longest matches. It needs no index: the search reads
// four bytes for each token, where attention reads many kilobytes.
func longestMatch(text []int32) (best match) {
	last := len(text) - 1
	for i := last - 1; i >= 0 && best.length < longMatch; i-- {
		if text[i] != text[last] {
			continue
		}
		n := 1
		for n < longMatch && n <= i && text[i-n] == text[last-n] {
			n++
		}
		if n > best.length {
			best = match{next: i + 1, length: n}
		} else if n == best.length && text[i+1] != text[best.next] {
			best.disputed = true
		}
	}
	return best
}
