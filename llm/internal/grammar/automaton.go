package grammar

import (
	"cmp"
	"encoding/binary"
	"errors"
	"math/bits"
	"slices"
)

const (
	// maxStates is when the states met so far, a kilobyte each, are forgotten.
	maxStates = 1024
	// maxWork bounds the frames visited for one token, since a server's other
	// streams wait for it. Real schemas take a few thousand at most.
	maxWork = 1 << 18
	// stateWork is what a new state counts for.
	stateWork = 16
)

var errTooComplex = errors.New("the schema is too ambiguous or too wide to follow")

// A frame is what remains to match: a rule from its part or repetition at
// onwards, then next. Equal frames are one pointer, and nil is the end.
type frame struct {
	frameKey
	id, visited uint64
}

type frameKey struct {
	rule *Rule
	at   int
	next *frame
}

// A state is every way in which the text so far can go on.
type state struct {
	threads  []*frame // each at a rule for one byte
	complete bool     // the text may end here
	open     bool     // any plain token may follow
}

// The values of a transition that are not the number of a state.
const (
	unknown int32 = iota
	dead
)

// An automaton is the lazily built deterministic form of a grammar.
type automaton struct {
	states      []state
	transitions [][256]int32
	numbers     map[string]int32 // of states, by their threads' ids
	frames      map[frameKey]*frame

	clock uint64 // gives out frames' ids, and marks of a visit
	work  int
	stack []*frame
	found []*frame
	key   []byte
}

func newAutomaton(root *Rule) (a *automaton, start int32) {
	a = &automaton{numbers: map[string]int32{}, frames: map[frameKey]*frame{}}
	a.forget()
	if root != nil {
		a.stack = append(a.stack, a.frame(root, 0, nil))
	}
	return a, a.settle()
}

func (a *automaton) forget() {
	a.states = append(a.states[:0], state{}, state{})
	a.transitions = append(a.transitions[:0], [256]int32{}, [256]int32{})
	clear(a.numbers)
	clear(a.frames)
}

// compact forgets all but one state if there are too many, and returns its new number.
func (a *automaton) compact(keep int32) int32 {
	if keep == dead || len(a.states) < maxStates && len(a.frames) < maxWork {
		return keep
	}
	s := a.states[keep]
	a.forget()
	return a.add(s)
}

func (a *automaton) add(s state) int32 {
	a.work += stateWork
	a.states, a.transitions = append(a.states, s), append(a.transitions, [256]int32{})
	return int32(len(a.states) - 1)
}

func (a *automaton) frame(rule *Rule, at int, next *frame) *frame {
	if rule.kind == ruleSequence && at == len(rule.parts) {
		return next // so that recursion in last place, as in Until, needs no stack
	}
	key := frameKey{rule, at, next}
	f := a.frames[key]
	if f == nil {
		a.clock++
		f = &frame{frameKey: key, id: a.clock}
		a.frames[key] = f
	}
	return f
}

func (a *automaton) exhausted() bool { return a.work > maxWork }

// settle expands the frames on the stack until each needs a byte, and returns the state that they make.
func (a *automaton) settle() int32 {
	a.clock++
	visit, s := a.clock, state{threads: a.found[:0]}
	for len(a.stack) > 0 && !a.exhausted() {
		f := a.stack[len(a.stack)-1]
		a.stack = a.stack[:len(a.stack)-1]
		if a.work++; f == nil {
			s.complete = true
			continue
		}
		if f.visited == visit {
			continue
		}
		f.visited = visit
		switch r := f.rule; r.kind {
		case ruleByte:
			s.threads = append(s.threads, f)
		case ruleSequence:
			a.stack = append(a.stack, a.frame(r.parts[f.at], 0, a.frame(r, f.at+1, f.next)))
		case ruleChoice:
			s.open = s.open || r.open
			for _, part := range r.parts {
				a.stack = append(a.stack, a.frame(part, 0, f.next))
			}
		case ruleRepeat:
			s.open = s.open || r.open && r.max-f.at >= maxPlainRunes
			if f.at >= r.min {
				a.stack = append(a.stack, f.next)
			}
			if done := f.at + 1; done <= r.max {
				if r.max == Unbounded {
					done = min(done, r.min) // further counts are all alike
				}
				a.stack = append(a.stack, a.frame(r.parts[0], 0, a.frame(r, done, f.next)))
			}
		}
	}
	a.stack, a.found = a.stack[:0], s.threads
	if a.exhausted() || len(s.threads) == 0 && !s.complete {
		return dead
	}
	return a.number(s)
}

func (a *automaton) number(s state) int32 {
	slices.SortFunc(s.threads, func(x, y *frame) int { return cmp.Compare(x.id, y.id) })
	a.key = a.key[:0]
	for _, f := range s.threads {
		a.key = binary.AppendUvarint(a.key, f.id)
	}
	if s.complete {
		a.key = append(a.key, 0)
	}
	n, ok := a.numbers[string(a.key)]
	if !ok {
		s.threads = slices.Clone(s.threads)
		n = a.add(s)
		a.numbers[string(a.key)] = n
	}
	return n
}

// explore computes a transition, and with it those of all the bytes that no thread tells from b.
func (a *automaton) explore(from int32, b byte) int32 {
	if a.exhausted() {
		return dead
	}
	alike := byteSet{^uint64(0), ^uint64(0), ^uint64(0), ^uint64(0)}
	for _, f := range a.states[from].threads {
		flip := ^uint64(0)
		if f.rule.bytes.has(b) {
			a.stack, flip = append(a.stack, f.next), 0
		}
		for i, word := range f.rule.bytes {
			alike[i] &= word ^ flip
		}
	}
	a.work += len(a.states[from].threads) / stateWork
	to := a.settle()
	for i, word := range alike {
		for ; word != 0; word &= word - 1 {
			a.transitions[from][64*i+bits.TrailingZeros64(word)] = to
		}
	}
	return to
}

func (a *automaton) step(from int32, b byte) int32 {
	if to := a.transitions[from][b]; to != unknown {
		return to
	}
	return a.explore(from, b)
}

func (a *automaton) advance(from int32, text string) int32 {
	for i := 0; i < len(text) && from != dead; i++ {
		from = a.step(from, text[i])
	}
	return from
}
