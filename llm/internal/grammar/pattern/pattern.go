// Package pattern compiles JSON Schema's regular expressions into a deterministic
// automaton over characters.
//
// The syntax is ECMAScript's, with look-ahead but without look-behind or back-references.
// A pattern may match anywhere in a text, unless it has anchors.
package pattern

import (
	"errors"
	"fmt"
	"slices"
)

// ErrTooCostly means that the automaton takes more steps to build than were allowed.
var ErrTooCostly = errors.New("it takes too many steps to compile")

// A DFA starts at its first state. Each state leads to an accepting one, so it has
// none if it matches no text.
type DFA []State

// A State is a state of a DFA.
type State struct {
	Edges []Edge
	// Distance is the fewest characters that lead to acceptance.
	Distance int
}

// An Edge is taken by the characters in Ranges, which are sorted pairs of low and high.
// Edges with the same characters share the slice.
type Edge struct {
	Ranges []rune
	To     int
}

// Matches reports whether the automaton accepts a text.
func (d DFA) Matches(text string) bool {
	if len(d) == 0 {
		return false
	}
	s := d[0]
	for _, r := range text {
		i := slices.IndexFunc(s.Edges, func(e Edge) bool { return (&class{ranges: e.Ranges}).has(r) })
		if i < 0 {
			return false
		}
		s = d[s.Edges[i].To]
	}
	return s.Distance == 0
}

type compiler struct {
	steps, limit int
	classes      map[classKey]*class
	words        *class // if a pattern asks for word boundaries

	lists     map[list]*term
	functions map[string]*term
	terms     int
}

// A failure unwinds the compiler.
type failure struct{ error }

func fail(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }

func (c *compiler) spend(steps int) {
	if c.steps += steps; c.steps > c.limit {
		panic(failure{ErrTooCostly})
	}
}

// Compile returns the automaton for the texts that match all the patterns, and the steps that
// it took, which are at most about limit.
func Compile(patterns []string, limit int) (d DFA, steps int, err error) {
	c := &compiler{limit: limit, classes: map[classKey]*class{}, lists: map[list]*term{}, functions: map[string]*term{}}
	defer func() {
		p := recover()
		if f, ok := p.(failure); ok {
			steps, err = c.steps, f.error
		} else if p != nil {
			panic(p)
		}
	}()
	// Surrogates are halves of UTF-16's pairs, and no text has one.
	allowed := &class{ranges: invert([]rune{0xd800, 0xdfff})}
	c.classes[classKey{}] = allowed
	anyText := &node{kind: repeat, max: unbounded, subs: []*node{{kind: character, class: allowed}}}
	var terms []*term
	for _, p := range patterns {
		t := c.push(c.parse(p), always)
		if t == always || t.head != startOfText {
			t = c.push(anyText, t)
		}
		terms = append(terms, t)
	}
	d = trim(c.explore(c.combine(and, terms...), allowed))
	return d, c.steps, nil
}

// explore makes a state for each derivative of start. Those that do not accept are at distance -1.
func (c *compiler) explore(start *term, allowed *class) (d DFA) {
	type key struct {
		term   *term
		before context
	}
	letters, sets := c.alphabet(), map[string][]rune{}
	keys, numbers := []key{{start, edgeOfText}}, map[key]int{}
	for len(d) < len(keys) {
		from, s := keys[len(d)], State{Distance: -1}
		if c.derive(from.term, input{before: from.before}, nil) == always {
			s.Distance = 0
		}
		labels := map[int][]rune{} // the letters that lead to each state
		for letter := range letters {
			in := input{letter, from.before, otherCharacter}
			if c.words != nil && c.words.letters[letter] {
				in.after = wordCharacter
			}
			to := key{c.derive(from.term, in, nil), in.after}
			if to.term == never || !allowed.letters[letter] {
				continue
			}
			if numbers[to] == 0 {
				c.spend(32)
				numbers[to], keys = len(keys), append(keys, to)
			}
			n := numbers[to]
			if labels[n] == nil {
				s.Edges = append(s.Edges, Edge{To: n})
			}
			labels[n] = append(labels[n], rune(letter))
		}
		for i, e := range s.Edges {
			label := string(labels[e.To])
			if sets[label] == nil {
				var ranges []rune
				for _, letter := range labels[e.To] {
					ranges = append(ranges, letters[letter]...)
				}
				c.spend(len(ranges))
				sets[label] = union(ranges, nil)
			}
			s.Edges[i].Ranges = sets[label]
		}
		d = append(d, s)
	}
	return d
}

// trim measures the distances, and drops the edges to states that never accept.
func trim(d DFA) DFA {
	sources, queue := make([][]int, len(d)), []int{}
	for i, s := range d {
		for _, e := range s.Edges {
			sources[e.To] = append(sources[e.To], i)
		}
		if s.Distance == 0 {
			queue = append(queue, i)
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		for _, i := range sources[queue[0]] {
			if d[i].Distance < 0 {
				d[i].Distance, queue = d[queue[0]].Distance+1, append(queue, i)
			}
		}
	}
	if d[0].Distance < 0 {
		return nil
	}
	for i := range d {
		d[i].Edges = slices.DeleteFunc(d[i].Edges, func(e Edge) bool { return d[e.To].Distance < 0 })
	}
	return d
}
