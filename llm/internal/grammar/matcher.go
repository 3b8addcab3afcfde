package grammar

import (
	"errors"
	"slices"
)

// maxWork bounds the search for one token's choices. Past it, a Matcher offers the tokens that
// it has found, so a costly schema narrows the choice but never fails. Real ones take a few thousand.
const maxWork = 1 << 20

// maxMasks is how many states' masks a Matcher keeps: enough for the items of a list of records.
const maxMasks = 16

// A mask is the set of tokens that a state allows.
type mask struct {
	state int32
	set   []uint64
}

// A Matcher follows one generation through a grammar.
type Matcher struct {
	*automaton
	vocabulary *Vocabulary
	text       []byte
	state      int32
	kept       []mask   // the most recently used first
	allowed    []uint64 // by the walks so far
	any        bool     // allowed has a token
	path       []int32  // during a walk, the state at each depth of the trie
}

// NewMatcher returns a Matcher at the start of root. Matchers may share rules.
func NewMatcher(root *Rule, v *Vocabulary) (*Matcher, error) {
	m := &Matcher{vocabulary: v, kept: make([]mask, 0, maxMasks), path: make([]int32, v.longest+1)}
	m.automaton, m.state = newAutomaton(root)
	return m, m.err()
}

func (m *Matcher) err() error {
	if m.state == dead {
		return errors.New("the text has left the grammar")
	}
	return nil
}

// Allowed returns the tokens that may follow the text and then ahead, as bit id%64 of word
// id/64. The end tokens are among them when the text is complete. The set is reused.
func (m *Matcher) Allowed(ahead ...int32) ([]uint64, error) {
	if m.crowded() {
		m.state, m.kept = m.compact(m.state), m.kept[:0]
	}
	defer func(state int32, written int) { m.state, m.text = state, m.text[:written] }(m.state, len(m.text))
	for _, id := range ahead {
		m.Accept(id)
	}
	if err := m.err(); err != nil {
		return nil, err
	}
	i := slices.IndexFunc(m.kept, func(k mask) bool { return k.state == m.state })
	if i < 0 {
		m.kept = m.kept[:min(len(m.kept)+1, maxMasks)]
		i = len(m.kept) - 1
		m.find(&m.kept[i])
	}
	latest := m.kept[i]
	copy(m.kept[1:], m.kept[:i])
	m.kept[0] = latest
	return latest.set, nil
}

// find computes the mask of the current state.
func (m *Matcher) find(k *mask) {
	v, s := m.vocabulary, m.states[m.state]
	m.work, m.volatiles, m.any, m.text = 0, 0, false, slices.Grow(m.text, v.longest)
	if s.interior.character != nil {
		m.allowed = append(k.set[:0], v.inside(s.interior)...)
		m.walk(v.quoted)
	} else {
		m.allowed = append(k.set[:0], v.plainSet...)
		if !s.open {
			clear(m.allowed)
		}
		if m.walk(v.others); !s.open {
			m.walk(v.plain)
		}
	}
	if s.complete {
		for _, id := range v.ends {
			m.allowed[id/64] |= 1 << (id % 64)
		}
	}
	if *k = (mask{m.state, m.allowed}); m.volatiles > 0 || m.work >= maxWork {
		k.state = unknown // it may differ the next time
	}
}

// walk adds the tokens of a trie that the automaton can follow to their end.
func (m *Matcher) walk(nodes trie) {
	path, written := m.path, len(m.text)
	path[0] = m.state
	text := m.text[:cap(m.text)]
	for i := 0; i < len(nodes); {
		n := nodes[i]
		to := path[n.depth]
		if !n.twin {
			from, end := path[n.depth-1], written+int(n.depth)
			text[end-1] = n.b
			if to = m.transitions[from][n.b]; to == unknown && (m.work < maxWork || !m.any) {
				to = m.explore(from, text[:end])
			}
		}
		if to <= dead {
			i = int(n.skip)
			continue
		}
		if path[n.depth] = to; n.token >= 0 {
			m.allowed[uint32(n.token)/64] |= 1 << (uint32(n.token) % 64)
			m.any = true
		}
		i++
	}
}

// Accept moves past a token.
func (m *Matcher) Accept(id int32) {
	written := len(m.text)
	m.text = append(m.text, m.vocabulary.piece(id)...)
	m.state = m.advance(m.state, m.text, written)
}
