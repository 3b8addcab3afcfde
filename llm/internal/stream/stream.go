// Package stream turns the bytes of generated tokens into text that can be shown
// at once: always valid UTF-8, and never any part of a stop string.
package stream

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// chunkSize is how much text shares one allocation: about a thousand tokens.
const chunkSize = 4096

// A Text is the text of one generation. The zero value has no stop strings.
type Text struct {
	stops   []matcher
	partial []byte // the start of a character
	held    []byte // whole characters that may begin a stop string
	stopped bool
	stop    string // that was found
	// chunk backs the strings that are not simply a token's own.
	chunk strings.Builder
}

// Stops are stop strings with their tables, which any number of texts can share.
type Stops struct{ matchers []matcher }

// NewStops ignores empty strings.
func NewStops(stops []string) (s Stops) {
	for _, stop := range stops {
		if stop != "" {
			s.matchers = append(s.matchers, newMatcher(strings.ToValidUTF8(stop, "\uFFFD")))
		}
	}
	return s
}

// Watch makes the text end before the first of stops to be completed from here on.
func (t *Text) Watch(stops Stops) { t.stops = slices.Clone(stops.matchers) }

// Stop returns the stop string that ended the text, if one did.
func (t *Text) Stop() string { return t.stop }

// Push adds a token's bytes and returns the text that is now certain. A byte that
// belongs to no character becomes U+FFFD. The result may be kept.
func (t *Text) Push(piece string) (text string, stopped bool) {
	if t.stopped {
		return "", true
	}
	scanned := len(t.held)
	t.partial = append(t.partial, piece...)
	rest := t.partial
	for utf8.FullRune(rest) {
		r, size := utf8.DecodeRune(rest)
		t.held, rest = utf8.AppendRune(t.held, r), rest[size:]
	}
	t.partial = append(t.partial[:0], rest...)

	certain := t.scan(scanned)
	if certain <= len(piece) && string(t.held[:certain]) == piece[:certain] {
		text = piece[:certain]
	} else {
		text = t.keep(t.held[:certain])
	}
	t.held = append(t.held[:0], t.held[certain:]...)
	return text, t.stopped
}

// scan looks for stop strings in held[from:], and returns how much of held is before any.
func (t *Text) scan(from int) int {
	for i := from; i < len(t.held); i++ {
		for j := range t.stops {
			if m := &t.stops[j]; m.step(t.held[i]) && len(m.stop) > len(t.stop) {
				t.stop = m.stop
			}
		}
		if t.stop != "" {
			t.stopped = true
			return i + 1 - len(t.stop)
		}
	}
	pending := 0
	for _, m := range t.stops {
		pending = max(pending, m.matched)
	}
	return len(t.held) - pending
}

// Flush ends the text and returns what was held back.
func (t *Text) Flush() string {
	if t.stopped {
		return ""
	}
	t.stopped = true
	if len(t.partial) > 0 {
		t.held = utf8.AppendRune(t.held, utf8.RuneError)
	}
	return t.keep(t.held)
}

func (t *Text) keep(text []byte) string {
	if t.chunk.Cap()-t.chunk.Len() < len(text) {
		t.chunk.Reset()
		t.chunk.Grow(max(chunkSize, len(text)))
	}
	t.chunk.Write(text)
	return t.chunk.String()[t.chunk.Len()-len(text):]
}

// A matcher is the Knuth-Morris-Pratt automaton of one stop string.
type matcher struct {
	stop    string
	borders []int32 // borders[i] is the longest proper prefix of stop[:i+1] that also ends it
	matched int     // the longest prefix of stop that ends the text so far
}

func newMatcher(stop string) matcher {
	m := matcher{stop: stop, borders: make([]int32, len(stop))}
	for i := 1; i < len(stop); i++ {
		m.step(stop[i])
		m.borders[i] = int32(m.matched)
	}
	m.matched = 0
	return m
}

// step reports whether b completes the stop string.
func (m *matcher) step(b byte) bool {
	for m.matched > 0 && m.stop[m.matched] != b {
		m.matched = int(m.borders[m.matched-1])
	}
	if m.stop[m.matched] == b {
		m.matched++
	}
	return m.matched == len(m.stop)
}
