package grammar

import (
	"slices"
	"strings"
	"sync"
	"unicode/utf8"
)

// A plain token is up to maxPlainRunes whole characters, none of them a control
// character or one of notPlain. So it can neither end a JSON string nor begin a marker.
const (
	maxPlainRunes = 16
	notPlain      = `"\<[`
)

// A Vocabulary is a model's tokens, arranged for matching. It is safe for concurrent use.
//
// Inside a string nearly every token is allowed, which is the worst case for a
// walk. So the plain tokens, over nine in ten, have a trie of their own, and a
// state that is known to allow them all copies their set instead. Inside a JSON
// string, only the few tokens with a quote can reach beyond it. What the others
// can do depends on the room that is left alone, and is found once for all matchers.
type Vocabulary struct {
	piece         func(id int32) string
	plain, others trie
	quoted        trie     // those of the others that have a quote
	within        sync.Map // from an interior to a func() []uint64
	plainSet      []uint64
	ends          []int32
	longest       int
}

// A trie holds its nodes in depth-first order, so that a walk only moves forwards.
type trie []node

type node struct {
	token int32  // that ends here, or -1
	skip  int32  // the first node that is not under this one
	depth uint16 // from 1
	b     byte
	twin  bool // a further token with the same bytes as the node before
}

// NewVocabulary arranges n tokens, whose bytes piece gives. A token without any
// is never allowed, unless it is one that ends a generation.
func NewVocabulary(n int, piece func(id int32) string, isEnd func(id int32) bool) *Vocabulary {
	v := &Vocabulary{piece: piece, plainSet: make([]uint64, (n+63)/64)}
	var plain, others []spelt
	for id := range int32(n) {
		text := piece(id)
		v.longest = max(v.longest, len(text))
		switch {
		case isEnd(id):
			v.ends = append(v.ends, id)
		case text == "":
		case isPlain(text):
			v.plainSet[id/64] |= 1 << (id % 64)
			plain = append(plain, spelt{text, id})
		default:
			others = append(others, spelt{text, id})
		}
	}
	v.plain, v.others = newTrie(plain), newTrie(others)
	v.quoted = newTrie(slices.DeleteFunc(others, func(t spelt) bool { return !strings.Contains(t.text, `"`) }))
	return v
}

// An interior is the rest of a string: up to so many characters, and then a quote.
type interior struct {
	character *Rule
	room      int
}

// inside returns the tokens that stay inside a string.
func (v *Vocabulary) inside(i interior) []uint64 {
	i.room = min(i.room, max(v.longest, 1))
	find, ok := v.within.Load(i)
	if !ok {
		find, _ = v.within.LoadOrStore(i, sync.OnceValue(func() []uint64 {
			m, _ := NewMatcher(Repeat(i.character, i.room, i.room), v) // which matches some texts
			set, _ := m.Allowed()
			return set
		}))
	}
	return find.(func() []uint64)()
}

func isPlain(text string) bool {
	return utf8.ValidString(text) && utf8.RuneCountInString(text) <= maxPlainRunes &&
		!strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || strings.ContainsRune(notPlain, r) })
}

type spelt struct {
	text string
	id   int32
}

func newTrie(tokens []spelt) (t trie) {
	slices.SortFunc(tokens, func(a, b spelt) int { return strings.Compare(a.text, b.text) })
	var path []int // the nodes of the token before
	closeTo := func(depth int) {
		for _, i := range path[depth:] {
			t[i].skip = int32(len(t))
		}
		path = path[:depth]
	}
	for _, token := range tokens {
		shared := 0
		for shared < min(len(path), len(token.text)) && t[path[shared]].b == token.text[shared] {
			shared++
		}
		closeTo(shared)
		if shared == len(token.text) {
			t = append(t, node{depth: uint16(shared), twin: true})
		}
		for i := shared; i < len(token.text); i++ {
			path, t = append(path, len(t)), append(t, node{token: -1, depth: uint16(i + 1), b: token.text[i]})
		}
		t[len(t)-1].token = token.id
	}
	closeTo(0)
	return slices.Clone(t)
}
