package pattern

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
)

const (
	unbounded  = 1 << 30
	maxNesting = 100 // of groups
)

// A node is a part of a parsed pattern.
type node struct {
	kind     nodeKind
	class    *class
	subs     []*node
	min, max int // of a repeat
	// holds reports whether an assertion is true between two characters.
	holds func(before, after context) bool
}

type nodeKind uint8

const (
	character nodeKind = iota
	concatenation
	alternation
	repeat
	assertion
	lookahead
	negativeLookahead
)

// A context is all that an assertion needs to know of a neighbouring character.
type context uint8

const (
	edgeOfText context = iota
	wordCharacter
	otherCharacter
)

func atBoundary(before, after context) bool {
	return (before == wordCharacter) != (after == wordCharacter)
}

var (
	startOfText = &node{kind: assertion, holds: func(before, _ context) bool { return before == edgeOfText }}
	endOfText   = &node{kind: assertion, holds: func(_, after context) bool { return after == edgeOfText }}
	assertions  = map[string]*node{
		`^`: startOfText, `\A`: startOfText, `$`: endOfText, `\z`: endOfText, `\Z`: endOfText,
		`\b`: {kind: assertion, holds: atBoundary},
		`\B`: {kind: assertion, holds: func(before, after context) bool { return !atBoundary(before, after) }},
	}
)

var (
	// lexeme finds the opening of a group, a class, an escape or a character.
	lexeme = regexp.MustCompile(`^(?s:\(\?(?:[=!]|<[=!]|P?<\w+>|[is]*:|[is]+\))|\[(?:\\.|[^\]\\])*\]` +
		`|\\(?:[pPux]\{[^}]*\}|u[dD][89abAB]..\\u....|u....|x..|[pP].|.)|.)`)
	quantifier = regexp.MustCompile(`^(?:([*+?])|\{(\d{1,9})(,?)(\d{0,9})\})\??`)
)

// A parser reads the structure of a pattern, and leaves its classes to regexp/syntax.
// That package has no look-ahead, and no repeat of more than 1,000.
type parser struct {
	*compiler
	rest    string
	flags   string
	negated bool // within an odd number of negative look-aheads
	depth   int
}

func (c *compiler) parse(pattern string) *node {
	c.spend(len(pattern))
	p := parser{compiler: c, rest: pattern}
	n := p.alternation()
	if p.rest != "" {
		fail("a ) has no (")
	}
	return n
}

func (p *parser) skip(prefix string) (found bool) {
	p.rest, found = strings.CutPrefix(p.rest, prefix)
	return found
}

func (p *parser) alternation() *node {
	n := &node{kind: alternation}
	for more := true; more; more = p.skip("|") {
		branch := &node{kind: concatenation}
		for p.rest != "" && p.rest[0] != '|' && p.rest[0] != ')' {
			branch.subs = append(branch.subs, p.quantified(p.atom()))
		}
		n.subs = append(n.subs, branch)
	}
	if len(n.subs) == 1 {
		return n.subs[0]
	}
	return n
}

func (p *parser) quantified(atom *node) *node {
	m := quantifier.FindStringSubmatch(p.rest)
	if m == nil {
		return atom
	}
	p.skip(m[0])
	n := &node{kind: repeat, subs: []*node{atom}, max: unbounded}
	switch m[1] {
	case "+":
		n.min = 1
	case "?":
		n.max = 1
	case "":
		n.min, _ = strconv.Atoi(m[2]) // digits, and few enough
		if m[3] == "" || m[4] != "" {
			n.max, _ = strconv.Atoi(cmp.Or(m[4], m[2]))
		}
	}
	if n.min > n.max {
		fail("the repeat %s counts down", m[0])
	}
	return n
}

func (p *parser) atom() *node {
	text := lexeme.FindString(p.rest)
	p.skip(text)
	switch {
	case assertions[text] != nil:
		if strings.EqualFold(text, `\b`) {
			p.words = p.class(`\w`, "", false)
		}
		return assertions[text]
	case text == "(?<=" || text == "(?<!":
		fail("look-behind is not supported")
	case len(text) == 2 && text[0] == '\\' && strings.Contains("123456789k", text[1:]):
		fail("back-references are not supported")
	case text[0] != '(':
		return &node{kind: character, class: p.class(text, p.flags, p.negated)}
	}
	return p.group(text)
}

func (p *parser) group(opening string) *node {
	inner := *p
	if !strings.HasSuffix(opening, ">") {
		inner.flags += strings.Trim(opening, "(?:=!)")
	}
	if strings.HasSuffix(opening, ")") { // flags alone, for the rest of the enclosing group
		p.flags = inner.flags
		return &node{kind: concatenation}
	}
	if inner.depth++; inner.depth > maxNesting {
		fail("groups are nested more than %d deep", maxNesting)
	}
	inner.negated = p.negated != (opening == "(?!")
	n := inner.alternation()
	if p.rest = inner.rest; !p.skip(")") {
		fail("a ( has no )")
	}
	switch opening {
	case "(?=":
		return &node{kind: lookahead, subs: []*node{n}}
	case "(?!":
		return &node{kind: negativeLookahead, subs: []*node{n}}
	}
	return n
}
