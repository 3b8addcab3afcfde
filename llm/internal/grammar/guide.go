package grammar

import (
	"math/bits"
	"slices"
	"sync"
)

// guideWork bounds what a Guide does for one token, or to look ahead, since other streams wait for it.
const guideWork = 1 << 14

// A Guide follows a generation through a grammar, and looks ahead of it for the text that
// the grammar forces.
//
// It rests within free text, where nothing is forced and each character may be a new state:
// it then allows any token, and follows on another goroutine. A grammar that is too costly
// to follow makes it rest for good.
type Guide struct {
	*automaton
	vocabulary *Vocabulary
	resting    bool
	following  sync.WaitGroup

	text            []byte
	accepted        int   // bytes of text; the rest was only tried
	settled, latest int32 // the states after those, and after all
}

// NewGuide returns a Guide at the start of root.
func NewGuide(root *Rule, v *Vocabulary) *Guide {
	g := &Guide{vocabulary: v}
	g.automaton, g.settled = newAutomaton(root)
	g.latest = g.settled
	return g
}

// Accept forgets the tokens that were tried, and moves past some that were generated, which
// must not change. Unless the guide is wanted before the next call, it rests.
func (g *Guide) Accept(tokens []int32, wanted bool) {
	g.following.Wait()
	notPlain := func(id int32) bool { return g.vocabulary.plainSet[id/64]>>(id%64)&1 == 0 }
	if g.resting = !wanted || g.restsAt(g.settled) && !slices.ContainsFunc(tokens, notPlain); g.resting {
		g.following.Go(func() { g.follow(tokens) })
	} else {
		g.follow(tokens)
		g.resting = g.restsAt(g.settled)
	}
}

func (g *Guide) restsAt(state int32) bool { return state == dead || g.states[state].open }

func (g *Guide) follow(tokens []int32) {
	at := g.settled
	g.text, g.settled = g.text[:g.accepted], dead
	defer func() { _ = recover() }() // the sampler's own matcher will report it
	for _, id := range tokens {
		written := len(g.text)
		g.text, g.work = append(g.text, g.vocabulary.piece(id)...), 0
		if at = g.compact(g.advance(at, g.text, written)); at == dead || g.work > guideWork {
			return
		}
	}
	g.accepted, g.settled, g.latest, g.work = len(g.text), at, at, 0
}

// Try moves past a token, if the grammar allows it and it does not end the text.
func (g *Guide) Try(id int32) bool {
	if g.resting {
		return true
	}
	written := len(g.text)
	text := append(g.text, g.vocabulary.piece(id)...)
	to := g.advance(g.latest, text, written)
	if to == dead || len(text) == written {
		return false
	}
	g.text, g.latest, g.resting = text, to, g.restsAt(to) || g.work > guideWork
	return true
}

// Forced returns the longest token that begins the text which must come next, or -1. Where
// only white space is left open, it takes a space after a comma or a colon and otherwise none,
// and is not sure.
func (g *Guide) Forced() (id int32, sure bool) {
	if g.resting {
		return -1, false
	}
	text, written, guessed := g.text, len(g.text), g.vocabulary.longest
	for at := g.latest; at != dead && len(text)-written < g.vocabulary.longest && g.work <= guideWork; at = g.step(at, text) {
		b, certain, ok := g.states[at].nextByte(text)
		if !ok {
			break
		}
		if !certain {
			guessed = min(guessed, len(text)-written)
		}
		text = append(text, b)
	}
	g.text = text[:written]
	id, length := g.vocabulary.plain.longestPrefix(text[written:])
	if other, n := g.vocabulary.others.longestPrefix(text[written:]); n > length {
		id, length = other, n
	}
	return id, length <= guessed
}

var whiteSpace = oneOf(" \t\n").bytes

// nextByte returns the byte that follows text, if there is no choice but of white space.
func (s *state) nextByte(text []byte) (b byte, sure, ok bool) {
	var allowed byteSet
	for _, f := range s.threads {
		for i, word := range f.rule.bytes {
			allowed[i] |= word
		}
	}
	switch b, ok := allowed.only(); {
	case s.complete:
		return 0, false, false
	case ok:
		return b, true, true
	}
	b, ok = allowed.minus(whiteSpace).only()
	if last := len(text) - 1; ok && allowed.has(' ') && last >= 0 && (text[last] == ',' || text[last] == ':') {
		b = ' '
	}
	return b, false, ok
}

// only returns the set's byte, if it has just one.
func (s byteSet) only() (b byte, ok bool) {
	count := 0
	for i, word := range s {
		if count += bits.OnesCount64(word); word != 0 {
			b = byte(64*i + bits.TrailingZeros64(word))
		}
	}
	return b, count == 1
}

// longestPrefix returns the longest token that text begins with, or -1, and its length.
func (t trie) longestPrefix(text []byte) (id int32, length int) {
	id = -1
	for i, depth := 0, 1; i < len(t) && depth <= len(text); {
		switch n := t[i]; {
		case n.twin && int(n.depth) == depth-1:
			i++
		case int(n.depth) < depth:
			return id, length
		case n.b != text[depth-1]:
			i = int(n.skip)
		default:
			if n.token >= 0 {
				id, length = n.token, depth
			}
			i, depth = i+1, depth+1
		}
	}
	return id, length
}
