package grammar

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/heddle/heddle/llm/internal/grammar/pattern"
	"github.com/heddle/heddle/llm/internal/ordered"
)

var (
	quote    = Literal(`"`)
	hexDigit = oneOf("0123456789abcdefABCDEF")
	// anyCharacter is one character of a JSON string, in any spelling.
	anyCharacter = Choice(characters(0, unicode.MaxRune, jsonRanges), Sequence(Literal(`\`), Choice(oneOf(`"\/bfnrt`), Sequence(Literal("u"), Choice(
		Sequence(oneOf("0123456789abcefABCEF"), hexDigit, hexDigit, hexDigit),
		Sequence(oneOf("dD"), byteRange('0', '7'), hexDigit, hexDigit),
		Sequence(oneOf("dD"), oneOf("89abAB"), hexDigit, hexDigit, Literal(`\u`), oneOf("dD"), oneOf("cdefCDEF"), hexDigit, hexDigit),
	)))))
	// canonicalCharacter is the same in its shortest spelling.
	canonicalCharacter = spell([]rune{0, unicode.MaxRune}, true)
	// rawCharacter is one of a string without escapes. It is never '<', which may begin the string's end.
	rawCharacter = characters(0, unicode.MaxRune, rawRanges)
)

func (n *Notation) character() *Rule {
	switch {
	case n.end != "":
		return rawCharacter
	case n.isCanonical():
		return canonicalCharacter
	}
	return anyCharacter
}

// quoted puts a string's characters between its delimiters.
func (n *Notation) quoted(text *Rule) *Rule {
	if n == bare {
		return text
	} else if n.end == "" {
		return Sequence(quote, text, quote)
	}
	return Sequence(Literal(n.open), text, Literal(n.padding+n.end))
}

// atLeast matches a string without escapes that has no limit but a least length, and so may hold '<'.
func (n *Notation) atLeast(length int) *Rule {
	unit := Choice(rawCharacter, Sequence(Literal("<"), Choice(Alphanumeric, oneOf(" !?="))))
	return n.quoted(Sequence(Repeat(unit, length, length), Unless(n.end, nil)))
}

// lengthAhead finds the usual way for a pattern to limit the whole length, as in ^(?=.{1,253}\.?$).
// As maxLength that is a counter, where the automaton would need each of its states at each length.
var lengthAhead = regexp.MustCompile(`^\^\(\?=\.\{(\d+),(\d{1,9})\}(?:\\\.\?)?\$\)`)

func (c *compiler) string(n *Notation, j conjunction) *Rule {
	length := anyCount
	var patterns, named []string
	for _, s := range j {
		if length = length.intersect(s.length); formats[s.format] != nil {
			named = append(named, s.format)
		}
		for _, p := range s.patterns {
			if m := lengthAhead.FindStringSubmatch(p); m != nil {
				longest, _ := strconv.Atoi(m[2])
				length.max, p = min(length.max, longest), "^(?=.{"+m[1]+",}$)"+p[len(m[0]):]
			}
			patterns = append(patterns, p)
		}
	}
	switch {
	case patterns != nil || named != nil:
		return n.quoted(c.formatted(n, named, patterns, length))
	case n.end != "" && length.max == Unbounded:
		return n.atLeast(length.min)
	}
	return n.quoted(Repeat(n.character(), length.min, length.max))
}

// formatted takes for each format its first pattern that leaves some text.
func (c *compiler) formatted(n *Notation, named, patterns []string, length span) *Rule {
	if len(named) == 0 {
		return c.matching(n, patterns, length)
	}
	for _, p := range formats[named[0]] {
		if rule := c.formatted(n, named[1:], append(slices.Clip(patterns), "^(?:"+p+")$"), length); rule != nil {
			return rule
		}
	}
	return nil
}

// matching returns the rule for the characters of a string that matches all the patterns.
func (c *compiler) matching(n *Notation, patterns []string, length span) *Rule {
	if length.min > 0 {
		patterns = append(patterns, fmt.Sprintf("^[^]{%d}", length.min))
	}
	if n.end != "" {
		patterns = append(patterns, "^[^<]*$")
	}
	return c.states(c.dfa(patterns), length.max, n.end == "")
}

// Pattern returns a rule for the plain texts that match a regular expression from start to end.
func (c *Compiler) Pattern(expression string) (rule *Rule, err error) {
	defer catch(&err)
	one := &compiler{Compiler: c, at: &schema{path: "#"}}
	if rule = one.states(one.dfa([]string{"^(?:" + expression + ")$"}), Unbounded, false); rule == nil {
		one.at.fail("no text matches the pattern")
	}
	return rule, nil
}

// states turns an automaton into a rule for up to longest characters, with or without JSON's escapes.
func (c *compiler) states(dfa pattern.DFA, longest int, escaped bool) *Rule {
	if dfa == nil || dfa[0].Distance > longest {
		return nil
	}
	c.spend(len(dfa))
	states, spelt := make([]Rule, len(dfa)), map[*rune]*Rule{}
	for i, s := range dfa {
		states[i] = Rule{kind: ruleState, min: s.Distance, max: longest}
		for _, e := range s.Edges {
			if spelt[&e.Ranges[0]] == nil {
				c.spend(2 * len(e.Ranges))
				spelt[&e.Ranges[0]] = spell(e.Ranges, escaped)
			}
			states[i].parts = append(states[i].parts, spelt[&e.Ranges[0]], &states[e.To])
		}
	}
	return &states[0]
}

// patternSteps is how many steps of compiling a pattern count as one of effort.
const patternSteps = 8

// dfa compiles patterns, once for all the schemas that have them.
func (c *compiler) dfa(patterns []string) pattern.DFA {
	key := fmt.Sprintf("%q", patterns)
	c.spend(1 + len(key)/64)
	dfa, ok := c.automata[key]
	if ok {
		return dfa
	}
	dfa, steps, err := pattern.Compile(patterns, patternSteps*(maxEffort-c.effort))
	if c.effort += steps / patternSteps; err != nil {
		c.at.fail("the pattern %.100s is refused: %s", strings.Join(patterns, " with "), err)
	}
	if c.automata == nil {
		c.automata = map[string]pattern.DFA{}
	}
	c.automata[key] = dfa
	return dfa
}

// spell matches a character in any of the ranges, each given as its low and high.
func spell(ranges []rune, escaped bool) *Rule {
	ascii, rules := &Rule{kind: ruleByte}, []*Rule{}
	for r := range slices.Chunk(ranges, 2) {
		for c := r[0]; c <= min(r[1], unicode.MaxASCII); c++ {
			if escaped && (c < ' ' || c == '"' || c == '\\') {
				quoted := ordered.Encode(string(c))
				rules = append(rules, Literal(quoted[1:len(quoted)-1]))
			} else {
				ascii.bytes.add(byte(c))
			}
		}
		rules = append(rules, characters(r[0], r[1], wideRanges))
	}
	if ascii.bytes != (byteSet{}) {
		rules = append(rules, ascii)
	}
	return factored(rules)
}

// The characters that stand as they are: in a string of JSON, and in one without
// escapes. Each range has one length of encoding.
var (
	wideRanges = [][2]rune{{0x80, 0x7ff}, {0x800, 0xd7ff}, {0xe000, 0xffff}, {0x10000, unicode.MaxRune}}
	jsonRanges = append([][2]rune{{' ', '!'}, {'#', '['}, {']', 0x7f}}, wideRanges...)
	rawRanges  = append([][2]rune{{0, '<' - 1}, {'<' + 1, 0x7f}}, wideRanges...)
)

// characters matches the UTF-8 of those from low to high that are in one of the ranges.
func characters(low, high rune, ranges [][2]rune) *Rule {
	var rules []*Rule
	for _, r := range ranges {
		if from, to := max(low, r[0]), min(high, r[1]); from <= to {
			rules = append(rules, encodings(utf8.AppendRune(nil, from), utf8.AppendRune(nil, to)))
		}
	}
	return Choice(rules...)
}

// encodings matches the UTF-8 sequences from low to high, which have one length.
func encodings(low, high []byte) *Rule {
	if len(low) == 1 {
		return byteRange(low[0], high[0])
	}
	if low[0] == high[0] {
		return Sequence(singleByte[low[0]], encodings(low[1:], high[1:]))
	}
	least, most := slices.Repeat([]byte{0x80}, len(low)-1), slices.Repeat([]byte{0xbf}, len(low)-1)
	var rules []*Rule
	first, last := low[0], high[0]
	if !slices.Equal(low[1:], least) {
		rules, first = append(rules, Sequence(singleByte[first], encodings(low[1:], most))), first+1
	}
	if !slices.Equal(high[1:], most) {
		rules, last = append(rules, Sequence(singleByte[last], encodings(least, high[1:]))), last-1
	}
	if first <= last {
		rules = append(rules, Sequence(byteRange(first, last), encodings(least, most)))
	}
	return Choice(rules...)
}
