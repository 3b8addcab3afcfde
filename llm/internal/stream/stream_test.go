package stream

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

// run returns the result of each Push up to a stop, then that of Flush.
func run(stops, pieces []string) (out []string, stopped bool) {
	var s Text
	s.Watch(NewStops(stops))
	for _, piece := range pieces {
		var text string
		text, stopped = s.Push(piece)
		if out = append(out, text); stopped {
			break
		}
	}
	return append(out, s.Flush()), stopped
}

func TestPieces(t *testing.T) {
	for _, c := range []struct {
		name                string
		stops, pieces, want []string
		stopped             bool
	}{
		{"split emoji", nil, []string{"a\xf0\x9f", "\x98\x80b"}, []string{"a", "😀b", ""}, false},
		{"stray byte", nil, []string{"\xf0", "a\x80"}, []string{"", "\uFFFDa\uFFFD", ""}, false},
		{"cut character", nil, []string{"a\xf0\x9f"}, []string{"a", "\uFFFD"}, false},
		{"stop within a token", []string{"\n"}, []string{"?\n", "more"}, []string{"?", ""}, true},
		{"unfinished stop", []string{"END\nX"}, []string{"the ", "END"}, []string{"the ", "", "END"}, false},
		{"false start", []string{"aab"}, []string{"a", "a", "a", "b"}, []string{"", "", "a", "", ""}, true},
		{"empty stop", []string{""}, []string{"a"}, []string{"a", ""}, false},
	} {
		got, stopped := run(c.stops, c.pieces)
		if !slices.Equal(got, c.want) || stopped != c.stopped {
			t.Errorf("%s: got %q, %v; want %q, %v", c.name, got, stopped, c.want, c.stopped)
		}
	}
}

func TestTokenBoundariesDoNotMatter(t *testing.T) {
	letters := rapid.SampledFrom([]rune("abé😀"))
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringOfN(letters, 0, 30, -1).Draw(t, "text")
		stops := rapid.SliceOfN(rapid.StringOfN(letters, 1, 4, -1), 0, 3).Draw(t, "stops")
		var pieces []string
		for rest := text; rest != ""; {
			n := rapid.IntRange(0, min(5, len(rest))).Draw(t, "cut")
			pieces, rest = append(pieces, rest[:n]), rest[n:]
		}
		want := text
		for end := 0; end <= len(text) && want == text; end++ {
			for _, stop := range stops {
				if before, ok := strings.CutSuffix(text[:end], stop); ok && len(before) < len(want) {
					want = before
				}
			}
		}
		got, stopped := run(stops, pieces)
		if strings.Join(got, "") != want || stopped != (want != text) {
			t.Fatalf("got %q, %v; want %q", got, stopped, want)
		}
		if slices.ContainsFunc(got, func(s string) bool { return !utf8.ValidString(s) }) {
			t.Fatalf("invalid UTF-8 in %q", got)
		}
	})
}

func TestPushDoesNotAllocate(t *testing.T) {
	var s Text
	s.Watch(NewStops([]string{"END\nX"}))
	if n := testing.AllocsPerRun(100, func() {
		for _, piece := range []string{" word", "\xf0\x9f", "\x98\x80", "EN", "D", "."} {
			s.Push(piece)
		}
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
