package grammar

import "errors"

// A Matcher follows one generation through a grammar.
type Matcher struct {
	*automaton
	vocabulary *Vocabulary
	state      int32
	allowed    []uint64
	path       []int32 // during a walk, the state at each depth of the trie
}

// NewMatcher returns a Matcher at the start of root.
func NewMatcher(root *Rule, v *Vocabulary) (*Matcher, error) {
	m := &Matcher{vocabulary: v, allowed: make([]uint64, len(v.plainSet)), path: make([]int32, v.longest+1)}
	m.automaton, m.state = newAutomaton(root)
	return m, m.err()
}

func (m *Matcher) err() error {
	switch {
	case m.exhausted():
		return errTooComplex
	case m.state == dead:
		return errors.New("the text has left the grammar")
	}
	return nil
}

// Allowed returns the tokens that may come next, as bit id%64 of word id/64. The
// end tokens are among them when the text is complete. The set is reused.
func (m *Matcher) Allowed() ([]uint64, error) {
	if err := m.err(); err != nil {
		return nil, err
	}
	m.state, m.work = m.compact(m.state), 0
	v, s := m.vocabulary, m.states[m.state]
	if s.open {
		copy(m.allowed, v.plainSet)
	} else {
		clear(m.allowed)
		m.walk(v.plain)
	}
	m.walk(v.others)
	if s.complete {
		for _, id := range v.ends {
			m.allowed[id/64] |= 1 << (id % 64)
		}
	}
	return m.allowed, m.err()
}

// walk adds the tokens of a trie that the automaton can follow to their end.
func (m *Matcher) walk(nodes trie) {
	path := m.path
	path[0] = m.state
	for i := 0; i < len(nodes); {
		n := nodes[i]
		to := path[n.depth]
		if !n.twin {
			to = m.step(path[n.depth-1], n.b)
		}
		if to == dead {
			i = int(n.skip)
			continue
		}
		if path[n.depth] = to; n.token >= 0 {
			m.allowed[uint32(n.token)/64] |= 1 << (uint32(n.token) % 64)
		}
		i++
	}
}

// Accept moves past a token.
func (m *Matcher) Accept(id int32) { m.state = m.advance(m.state, m.vocabulary.piece(id)) }
