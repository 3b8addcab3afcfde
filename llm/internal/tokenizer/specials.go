package tokenizer

import (
	"slices"
	"sort"
	"strings"
	"unicode"
	"unicode/utf8"
)

// specials finds the tokens that are cut out of a text before it is encoded.
type specials struct {
	// sorted is in order of spelling, so the tokens that share a prefix are
	// adjacent and narrowing the range byte by byte walks a trie.
	sorted []special
	first  [256]bool
}

type special struct {
	spelling string
	id       int32
}

// An edge is a set of rules about the text beside a special token.
type edge uint8

const (
	stripLeft  edge = 1 << iota // white space before the token is dropped
	stripRight                  // white space after it is dropped
	singleWord                  // inside a word it is ordinary text
)

// touchesWord reports whether a word ends before or begins after.
func touchesWord(before, after string) bool {
	inWord := func(r rune, _ int) bool { return unicode.In(r, unicode.L, unicode.M, unicode.Nd, unicode.Pc) }
	return inWord(utf8.DecodeLastRuneInString(before)) || inWord(utf8.DecodeRuneInString(after))
}

func newSpecials(v *vocabulary) specials {
	var s specials
	for i, k := range v.kinds {
		id := int32(i)
		if spelling := v.Spelling(id); spelling != "" && (k == UserDefined || v.IsControl(id)) {
			s.sorted = append(s.sorted, special{spelling, id})
			s.first[spelling[0]] = true
		}
	}
	slices.SortStableFunc(s.sorted, func(a, b special) int { return strings.Compare(a.spelling, b.spelling) })
	s.sorted = slices.CompactFunc(s.sorted, func(a, b special) bool { return a.spelling == b.spelling })
	return s
}

func (s *specials) lookup(spelling string) int32 {
	i, ok := sort.Find(len(s.sorted), func(i int) int { return strings.Compare(spelling, s.sorted[i].spelling) })
	if !ok {
		return None
	}
	return s.sorted[i].id
}

// find returns the leftmost, then longest, allowed special token in text[from:].
// If there is none, start is len(text).
func (s *specials) find(text string, from int, allow func(id int32, start, end int) bool) (id int32, start, end int) {
	id = None
	for start = from; start < len(text); start++ {
		if !s.first[text[start]] {
			continue
		}
		candidates := s.sorted
		for n := 0; len(candidates) > 0 && start+n < len(text); n++ {
			b := text[start+n]
			candidates = candidates[sort.Search(len(candidates), func(i int) bool { return candidates[i].spelling[n] >= b }):]
			candidates = candidates[:sort.Search(len(candidates), func(i int) bool { return candidates[i].spelling[n] > b })]
			if len(candidates) > 0 && len(candidates[0].spelling) == n+1 {
				if allow(candidates[0].id, start, start+n+1) {
					id, end = candidates[0].id, start+n+1
				}
				candidates = candidates[1:]
			}
		}
		if id != None {
			break
		}
	}
	return id, start, end
}
