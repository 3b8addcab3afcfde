// Package grammar limits a generation to the texts that a grammar allows, such
// as the JSON values that satisfy a schema.
//
// A grammar is a graph of rules over bytes. A [Matcher] turns it into a
// deterministic automaton, but only the states that it meets, and finds the
// tokens that may come next by walking a trie of the vocabulary through it.
package grammar

import (
	"slices"
	"strings"
)

// A Rule matches a set of texts. The nil Rule matches none, and the constructors
// prune what holds it, so that any prefix which a rule allows can be completed.
type Rule struct {
	kind     ruleKind
	bytes    byteSet
	parts    []*Rule
	min, max int
	// open marks a repeat or a choice that allows any plain token; see Vocabulary.
	open bool
	// nests marks a sequence that begins with a bracket, and may hold others like it.
	nests bool
	// then makes a rule once it is reached.
	then func(a *automaton, text []byte) *Rule
	// threads are those that a resume goes on with.
	threads []*frame
}

type ruleKind uint8

const (
	ruleChoice ruleKind = iota
	ruleSequence
	ruleRepeat // parts[0], from min to max times
	ruleByte
	// A state of a pattern's automaton. Its parts are pairs of a character and the next state. It
	// is min characters from the end of a string that may have max of them in all.
	ruleState
	ruleCapture  // parts[0], then parts[1], which is a ruleCaptured
	ruleCaptured // what then gives for the captured text
	ruleDeferred // what then gives for any text
	ruleResume   // threads as they stood after min bytes, but none of bytes comes first
)

// Unbounded is the upper limit of a repeat that has none.
const Unbounded = 1 << 30

type byteSet [4]uint64

func (s *byteSet) has(b byte) bool { return s[b/64]>>(b%64)&1 != 0 }
func (s *byteSet) add(b byte)      { s[b/64] |= 1 << (b % 64) }

func (s byteSet) minus(t byteSet) byteSet {
	return byteSet{s[0] &^ t[0], s[1] &^ t[1], s[2] &^ t[2], s[3] &^ t[3]}
}

func byteRange(low, high byte) *Rule {
	r := &Rule{kind: ruleByte}
	for b := int(low); b <= int(high); b++ {
		r.bytes.add(byte(b))
	}
	return r
}

func oneOf(bytes string) *Rule {
	r := &Rule{kind: ruleByte}
	for _, b := range []byte(bytes) {
		r.bytes.add(b)
	}
	return r
}

func noneOf(bytes string) *Rule {
	r := oneOf(bytes)
	for i := range r.bytes {
		r.bytes[i] = ^r.bytes[i]
	}
	return r
}

var (
	empty      = Sequence()
	singleByte = func() (rules [256]*Rule) {
		for b := range rules {
			rules[b] = byteRange(byte(b), byte(b))
		}
		return rules
	}()

	// Space is the white space allowed between tokens of JSON. It is bounded,
	// since a model that is kept from its chosen word often pads for ever.
	Space = Optional(Choice(Literal(" "), Sequence(Repeat(Literal("\n"), 1, 2), Repeat(oneOf(" \t"), 0, 20))))
	// Alphanumeric matches one ASCII letter or digit.
	Alphanumeric = Choice(byteRange('0', '9'), byteRange('A', 'Z'), byteRange('a', 'z'))
)

// Literal matches text.
func Literal(text string) *Rule {
	parts := make([]*Rule, len(text))
	for i := range parts {
		parts[i] = singleByte[text[i]]
	}
	return Sequence(parts...)
}

// Sequence matches each part in turn.
func Sequence(parts ...*Rule) *Rule {
	if slices.Contains(parts, nil) {
		return nil
	}
	if len(parts) == 1 {
		return parts[0]
	}
	return &Rule{kind: ruleSequence, parts: parts}
}

// Choice matches any one of the parts.
func Choice(parts ...*Rule) *Rule {
	parts = slices.DeleteFunc(slices.Clone(parts), func(r *Rule) bool { return r == nil })
	switch len(parts) {
	case 0:
		return nil
	case 1:
		return parts[0]
	}
	return &Rule{kind: ruleChoice, parts: parts}
}

// factored is Choice for many sequences that begin alike, such as the values of an enum.
// It makes a trie of them, so that a state need not follow each.
func factored(parts []*Rule) *Rule {
	var choices, heads []*Rule
	groups := map[*Rule][]*Rule{}
	for _, r := range parts {
		if r == nil || r.kind != ruleSequence || r.nests || len(r.parts) == 0 {
			choices = append(choices, r)
			continue
		}
		if groups[r.parts[0]] == nil {
			heads = append(heads, r.parts[0])
		}
		groups[r.parts[0]] = append(groups[r.parts[0]], r)
	}
	for _, head := range heads {
		group := groups[head]
		if len(group) == 1 {
			choices = append(choices, group[0])
			continue
		}
		first, shared := group[0].parts, 1
		for shared < len(first) && !slices.ContainsFunc(group, func(r *Rule) bool { return len(r.parts) == shared || r.parts[shared] != first[shared] }) {
			shared++
		}
		for i, r := range group {
			group[i] = Sequence(r.parts[shared:]...)
		}
		choices = append(choices, Sequence(Sequence(first[:shared]...), factored(group)))
	}
	return Choice(choices...)
}

// Optional matches r or nothing.
func Optional(r *Rule) *Rule { return Choice(r, empty) }

// Repeat matches r between low and high times.
func Repeat(r *Rule, low, high int) *Rule {
	switch {
	case low > high || r == nil && low > 0:
		return nil
	case r == nil || high == 0:
		return empty
	}
	return &Rule{kind: ruleRepeat, parts: []*Rule{r}, min: low, max: high, open: r == anyCharacter || r == canonicalCharacter || r == rawCharacter}
}

// Until matches any text that ends with its first occurrence of marker.
func Until(marker string) *Rule { return scan(marker, empty, false) }

// Unless matches any text without marker, and any in which then matches what
// follows the first.
func Unless(marker string, then *Rule) *Rule { return scan(marker, then, true) }

// NotBeginning matches any text whose first byte is not one of bytes.
func NotBeginning(bytes string) *Rule {
	rest := Repeat(byteRange(0, 255), 0, Unbounded)
	rest.open = true
	return Sequence(noneOf(bytes), rest)
}

func scan(marker string, then *Rule, mayEnd bool) *Rule {
	// In states[i], the text so far ends with marker[:i].
	states := make([]*Rule, len(marker), len(marker)+1)
	for i := range states {
		states[i] = new(Rule)
	}
	states = append(states, then)
	for i := range len(marker) {
		// A byte leads to the longest start of the marker with which the text then ends.
		var taken []byte
		for n := i; n >= 0; n-- {
			if b := marker[n]; strings.HasSuffix(marker[:i], marker[:n]) && !slices.Contains(taken, b) {
				states[i].parts, taken = append(states[i].parts, Sequence(singleByte[b], states[n+1])), append(taken, b)
			}
		}
		states[i].parts = append(states[i].parts, Sequence(noneOf(string(taken)), states[0]))
		if mayEnd {
			states[i].parts = append(states[i].parts, empty)
		}
		states[i].parts = slices.DeleteFunc(states[i].parts, func(r *Rule) bool { return r == nil })
	}
	states[0].open = strings.ContainsAny(marker[:1], notPlain)
	return states[0]
}
