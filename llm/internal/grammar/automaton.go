package grammar

import (
	"cmp"
	"encoding/binary"
	"math/bits"
	"slices"
)

const (
	// maxStates and maxFrames are when the states met so far, a kilobyte each, are forgotten.
	maxStates, maxFrames = 1024, 1 << 17
	// A new state and a new frame count for this much work, and a visit to a frame for 1.
	stateWork, frameWork = 64, 4
)

// A frame is what remains to match: a rule from its part, repetition or character at
// onwards, then next. One without a rule stands for either next or other. Equal frames
// are one pointer, and nil is the end.
type frame struct {
	frameKey
	id, visited uint64
}

type frameKey struct {
	rule        *Rule
	at          int
	next, other *frame
}

// A state is every way in which the text so far can go on.
type state struct {
	threads  []*frame // each at a rule for one byte
	complete bool     // the text may end here
	open     bool     // any plain token may follow
	interior interior // unless it is zero, only this may follow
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

	// items follows one item of a set at a time, while this automaton is busy with the set.
	items  *automaton
	starts map[*Rule]int32 // in items
	// volatile says that the last transition depended on the text before it.
	volatile bool
	// volatiles counts such transitions.
	volatiles int

	clock   uint64 // gives out frames' ids, and marks of a visit
	work    int
	stack   []*frame
	nests   []*frame // the arrays and objects that are about to begin
	strings []pendingString
	found   []*frame
	key     []byte
}

func newAutomaton(root *Rule) (a *automaton, start int32) {
	a = new(automaton)
	a.forget()
	return a, a.start(root)
}

func (a *automaton) start(root *Rule) int32 {
	if root != nil {
		a.push(root, 0, nil)
	}
	return a.settle(nil)
}

func (a *automaton) forget() {
	a.states, a.transitions = make([]state, dead+1), append(a.transitions[:0], [256]int32{}, [256]int32{})
	a.numbers, a.frames, a.items = map[string]int32{}, map[frameKey]*frame{}, nil
}

// crowded reports whether there are too many states.
func (a *automaton) crowded() bool { return len(a.states) >= maxStates || len(a.frames) >= maxFrames }

// compact forgets all but one state if there are too many, and returns its new number.
func (a *automaton) compact(keep int32) int32 {
	if keep == dead || !a.crowded() {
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
	return a.intern(frameKey{rule: rule, at: at, next: next})
}

func (a *automaton) intern(key frameKey) *frame {
	f := a.frames[key]
	if f == nil {
		a.clock++
		a.work += frameWork
		f = &frame{frameKey: key, id: a.clock}
		a.frames[key] = f
	}
	return f
}

func (a *automaton) push(rule *Rule, at int, next *frame) {
	a.stack = append(a.stack, a.frame(rule, at, next))
}

// settle expands the frames on the stack until each needs a byte, and returns the state
// that they make after text.
func (a *automaton) settle(text []byte) int32 {
	a.clock++
	visit, s := a.clock, state{threads: a.found[:0]}
	for a.volatile = false; len(a.stack) > 0 || a.enterNests() || a.enterStrings(&s); a.work++ {
		f := a.stack[len(a.stack)-1]
		a.stack = a.stack[:len(a.stack)-1]
		if f == nil {
			s.complete = true
		} else if f.visited != visit {
			f.visited = visit
			a.expand(f, &s, text)
		}
	}
	if a.found = s.threads; len(s.threads) == 0 && !s.complete {
		return dead
	}
	return a.number(s)
}

func (a *automaton) expand(f *frame, s *state, text []byte) {
	r := f.rule
	if r == nil {
		a.stack = append(a.stack, f.next, f.other)
		return
	}
	switch r.kind {
	case ruleByte:
		s.threads = append(s.threads, f)
	case ruleSequence:
		if r.nests && f.at == 0 {
			a.nests = append(a.nests, f)
		} else {
			a.push(r.parts[f.at], 0, a.frame(r, f.at+1, f.next))
		}
	case ruleChoice:
		s.open = s.open || r.open
		for _, part := range r.parts {
			a.push(part, 0, f.next)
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
			if next := a.frame(r, done, f.next); r.open && needsQuote(f.next) {
				a.strings = append(a.strings, pendingString{interior{r.parts[0], r.max - f.at}, next})
			} else {
				a.push(r.parts[0], 0, next)
			}
		}
	case ruleState:
		if r.min == 0 {
			a.stack = append(a.stack, f.next)
		}
		length := f.at + 1
		if r.max == Unbounded {
			length = 0
		}
		for edge := range slices.Chunk(r.parts, 2) {
			if length+edge[1].min <= r.max {
				a.push(edge[0], 0, a.frame(edge[1], length, f.next))
			}
		}
	default:
		a.expandSet(f, text)
	}
}

// enterNests begins each waiting array or object once, with all that may follow it in one
// frame. Otherwise choices that begin alike would multiply with each level of nesting.
func (a *automaton) enterNests() bool {
	slices.SortFunc(a.nests, byFrameID)
	follows := map[*Rule]*frame{}
	for _, f := range a.nests {
		if other, ok := follows[f.rule]; ok {
			follows[f.rule] = a.intern(frameKey{next: f.next, other: other})
		} else {
			follows[f.rule] = f.next
		}
	}
	for _, f := range a.nests {
		a.push(f.rule.parts[0], 0, a.frame(f.rule, 1, follows[f.rule]))
	}
	a.nests = a.nests[:0]
	return len(a.stack) > 0
}

// A pendingString is about to go on by a character.
type pendingString struct {
	interior
	next *frame
}

// enterStrings expands the waiting strings. They come last, to see whether the state has anything else.
func (a *automaton) enterStrings(s *state) bool {
	if len(a.strings) == 0 {
		return false
	}
	widest, alone := a.strings[0].interior, !slices.ContainsFunc(s.threads, func(f *frame) bool { return !needsQuote(f) })
	for _, p := range a.strings {
		widest.room, alone = max(widest.room, p.room), alone && p.character == widest.character
		a.push(p.character, 0, p.next)
	}
	if a.strings = a.strings[:0]; alone {
		s.interior = widest
	}
	return true
}

// needsQuote reports true only if all that a frame matches begins with a quote.
func needsQuote(f *frame) bool {
	if f == nil {
		return false
	}
	r := f.rule
	for at := f.at; r != nil && r.kind == ruleSequence && at < len(r.parts); at = 0 {
		r = r.parts[at]
	}
	return r != nil && r.kind == ruleByte && r.bytes == byteSet{1 << '"'}
}

func byFrameID(x, y *frame) int { return cmp.Compare(x.id, y.id) }

func (a *automaton) number(s state) int32 {
	slices.SortFunc(s.threads, byFrameID)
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

// explore computes the transition on the last byte of text, and with it those of all
// the bytes that no thread tells from that one.
func (a *automaton) explore(from int32, text []byte) int32 {
	b := text[len(text)-1]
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
	a.work += len(a.states[from].threads) / 16
	to := a.settle(text)
	if a.volatile {
		a.volatiles++
		return to
	}
	for i, word := range alike {
		for ; word != 0; word &= word - 1 {
			a.transitions[from][64*i+bits.TrailingZeros64(word)] = to
		}
	}
	return to
}

// step moves from the state before the last byte of text to the one after it.
func (a *automaton) step(from int32, text []byte) int32 {
	if to := a.transitions[from][text[len(text)-1]]; to != unknown {
		return to
	}
	return a.explore(from, text)
}

// advance moves from the state after the first done bytes of text to the one after all of it.
func (a *automaton) advance(from int32, text []byte, done int) int32 {
	for ; done < len(text) && from != dead; done++ {
		from = a.step(from, text[:done+1])
	}
	return from
}
