package grammar

import (
	"regexp"
	"regexp/syntax"
	"slices"
	"unicode"
	"unicode/utf8"

	"github.com/heddle/heddle/llm/internal/ordered"
)

const (
	datePattern = `[1-9]\d{3}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)` +
		`|[1-9]\d(?:0[48]|[2468][048]|[13579][26])-02-29|(?:[2468][048]|[13579][26])00-02-29`
	clockPattern = `(?:[01]\d|2[0-3]):[0-5]\d`
	timePattern  = clockPattern + `:[0-5]\d(?:\.\d{1,9})?(?:Z|[+-]` + clockPattern + `)`
	labelPattern = `[a-z\d](?:[a-z\d-]{0,30}[a-z\d])?`
	hostPattern  = labelPattern + `(?:\.` + labelPattern + `){0,3}\.[a-z]{2,12}`
	octetPattern = `(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
	spanPattern  = `T(?:\d{1,9}H(?:\d{1,9}M(?:\d{1,9}S)?)?|\d{1,9}M(?:\d{1,9}S)?|\d{1,9}S)`
)

// formats holds a pattern for each format, or "" for one that says nothing about a string.
var formats = map[string]string{
	"date":      datePattern,
	"time":      timePattern,
	"date-time": `(?:` + datePattern + `)T` + timePattern,
	"duration":  `P(?:\d{1,9}W|\d{1,9}[YMD](?:` + spanPattern + `)?|` + spanPattern + `)`,
	"uuid":      `[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}`,
	"hostname":  hostPattern,
	"email":     `[\w+-]{1,20}(?:\.[\w+-]{1,20}){0,2}@` + hostPattern,
	"uri":       `https?://` + hostPattern + `(?:[/?](?:[\w.~/?&=+:@-]|%[\dA-F]{2})*)?`,
	"ipv4":      octetPattern + `(?:\.` + octetPattern + `){3}`,
	"ipv6":      `[\da-f]{1,4}(?::[\da-f]{1,4}){7}`,
	"int64":     "", "float": "", "double": "", "password": "",
}

var (
	quote    = Literal(`"`)
	hexDigit = oneOf("0123456789abcdefABCDEF")
	// anyCharacter is one character of a JSON string, in any spelling.
	anyCharacter = Choice(characters(0, unicode.MaxRune, jsonRanges), Sequence(Literal(`\`), Choice(oneOf(`"\/bfnrt`), Sequence(Literal("u"), Choice(
		Sequence(oneOf("0123456789abcefABCEF"), hexDigit, hexDigit, hexDigit),
		Sequence(oneOf("dD"), byteRange('0', '7'), hexDigit, hexDigit),
		Sequence(oneOf("dD"), oneOf("89abAB"), hexDigit, hexDigit, Literal(`\u`), oneOf("dD"), oneOf("cdefCDEF"), hexDigit, hexDigit),
	)))))
	anyString = Sequence(quote, Repeat(anyCharacter, 0, Unbounded), quote)
	// rawCharacter is one of a string without escapes. It is never '<', which may begin the string's end.
	rawCharacter = characters(0, unicode.MaxRune, rawRanges)
)

func (n *Notation) character() *Rule {
	if n.end == "" {
		return anyCharacter
	}
	return rawCharacter
}

// quoted puts a string's characters between its delimiters.
func (n *Notation) quoted(text *Rule) *Rule {
	if n.end == "" {
		return Sequence(quote, text, quote)
	}
	return Sequence(Literal(n.open), text, Literal(n.padding+n.end))
}

// atLeast matches a string without escapes that has no limit but a least length, and so may hold '<'.
func (n *Notation) atLeast(length int) *Rule {
	unit := Choice(rawCharacter, Sequence(Literal("<"), Choice(Alphanumeric, oneOf(" !?="))))
	return n.quoted(Sequence(Repeat(unit, length, length), Unless(n.end, nil)))
}

func (c *compiler) string(n *Notation, j conjunction) *Rule {
	length := span{0, Unbounded}
	var patterns []string
	var owner *schema
	for _, s := range j {
		if length = length.intersect(s.length); s.patterns != nil {
			patterns, owner = append(patterns, s.patterns...), s
		}
	}
	switch {
	case patterns == nil && n.end != "" && length.max == Unbounded:
		return n.atLeast(length.min)
	case patterns == nil:
		return n.quoted(Repeat(n.character(), length.min, length.max))
	case len(slices.Compact(patterns)) > 1:
		owner.fail("a string with more than one pattern or format is not supported")
	}
	return n.quoted(c.pattern(n, owner, patterns[0], length))
}

// unicodeEscape finds ECMAScript's \uXXXX, which Go spells \x{XXXX}.
var unicodeEscape = regexp.MustCompile(`((?:^|[^\\])(?:\\\\)*)\\u([[:xdigit:]]{4})`)

// A translator turns a pattern into a rule for its matches, as a notation writes them.
type translator struct {
	*compiler
	notation     *Notation
	owner        *schema
	begins, ends bool // the pattern has such an anchor
}

func (c *compiler) pattern(n *Notation, owner *schema, pattern string, length span) *Rule {
	c.spend(len(pattern))
	for range 2 { // neighbouring escapes overlap
		pattern = unicodeEscape.ReplaceAllString(pattern, `$1\x{$2}`)
	}
	re, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		owner.fail("the pattern is not supported: %.200s", err)
	}
	t := &translator{compiler: c, notation: n, owner: owner}
	if length != (span{0, Unbounded}) {
		return t.limited(re, length)
	}
	rule, anyText := t.translate(re, true, true), Repeat(n.character(), 0, Unbounded)
	if !t.begins {
		rule = Sequence(anyText, rule)
	}
	if !t.ends {
		rule = Sequence(rule, anyText)
	}
	return rule
}

// limited matches re within a length. The limit goes to the one part that can
// vary, which must be a repeat of single characters, unless re keeps it anyway.
func (t *translator) limited(re *syntax.Regexp, length span) *Rule {
	if own := lengthOf(re); own.intersect(length) == own {
		return t.translate(re, true, true)
	}
	parts := []*syntax.Regexp{re}
	if re.Op == syntax.OpConcat {
		parts = re.Sub
	}
	var varying []*syntax.Regexp
	for _, part := range parts {
		if own := lengthOf(part); own.min != own.max {
			varying = append(varying, part)
		} else if length.min -= own.min; length.max != Unbounded {
			length.max -= own.min
		}
	}
	if len(varying) != 1 || !isRepeat(varying[0]) || lengthOf(varying[0].Sub[0]) != (span{1, 1}) {
		t.owner.fail("minLength and maxLength are not supported with this pattern or format")
	}
	times := timesOf(varying[0]).intersect(length)
	if times.min > times.max {
		return nil
	}
	varying[0].Op, varying[0].Min, varying[0].Max = syntax.OpRepeat, times.min, times.max
	return t.translate(re, true, true)
}

func isRepeat(re *syntax.Regexp) bool {
	return re.Op == syntax.OpStar || re.Op == syntax.OpPlus || re.Op == syntax.OpQuest || re.Op == syntax.OpRepeat
}

func timesOf(re *syntax.Regexp) span {
	switch {
	case re.Op == syntax.OpStar:
		return span{0, Unbounded}
	case re.Op == syntax.OpPlus:
		return span{1, Unbounded}
	case re.Op == syntax.OpQuest:
		return span{0, 1}
	case re.Max < 0:
		return span{re.Min, Unbounded}
	}
	return span{re.Min, re.Max}
}

// lengthOf returns how many characters a match of re can have.
func lengthOf(re *syntax.Regexp) (length span) {
	switch re.Op {
	case syntax.OpLiteral:
		return span{len(re.Rune), len(re.Rune)}
	case syntax.OpCharClass, syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return span{1, 1}
	}
	for i, sub := range re.Sub {
		switch part := lengthOf(sub); {
		case isRepeat(re):
			length = span{part.min * timesOf(re).min, part.max * timesOf(re).max}
		case re.Op == syntax.OpAlternate && i > 0:
			length = span{min(length.min, part.min), max(length.max, part.max)}
		default:
			length = span{length.min + part.min, length.max + part.max}
		}
	}
	return span{min(length.min, Unbounded), min(length.max, Unbounded)}
}

// translate returns the rule for re, which may be at the pattern's very start or end.
func (t *translator) translate(re *syntax.Regexp, first, last bool) *Rule {
	var rules []*Rule
	switch {
	case re.Op == syntax.OpBeginText && first:
		t.begins = true
	case re.Op == syntax.OpEndText && last:
		t.ends = true
	case re.Op == syntax.OpEmptyMatch:
	case re.Op == syntax.OpNoMatch:
		return nil
	case re.Op == syntax.OpLiteral:
		for _, r := range re.Rune {
			ranges := []rune{r, r}
			for other := unicode.SimpleFold(r); re.Flags&syntax.FoldCase != 0 && other != r; other = unicode.SimpleFold(other) {
				ranges = append(ranges, other, other)
			}
			rules = append(rules, t.class(ranges...))
		}
	case re.Op == syntax.OpCharClass:
		return t.class(re.Rune...)
	case re.Op == syntax.OpAnyChar:
		return t.notation.character()
	case re.Op == syntax.OpAnyCharNotNL:
		return t.class(0, '\n'-1, '\n'+1, '\r'-1, '\r'+1, 0x2027, 0x202a, unicode.MaxRune)
	case isRepeat(re):
		return Repeat(t.translate(re.Sub[0], false, false), timesOf(re).min, timesOf(re).max)
	case re.Op == syntax.OpAlternate:
		for _, sub := range re.Sub {
			rules = append(rules, t.translate(sub, first, last))
		}
		return Choice(rules...)
	case re.Op == syntax.OpConcat || re.Op == syntax.OpCapture:
		for i, sub := range re.Sub {
			rules = append(rules, t.translate(sub, first && i == 0, last && i == len(re.Sub)-1))
		}
	default:
		t.owner.fail("%.40s is not supported at this place in a pattern", re)
	}
	return Sequence(rules...)
}

// class matches a character in any of the ranges, each given as its low and high.
func (t *translator) class(ranges ...rune) *Rule {
	var rules []*Rule
	for r := range slices.Chunk(ranges, 2) {
		if t.notation.end != "" {
			rules = append(rules, characters(r[0], r[1], rawRanges))
			continue
		}
		rules = append(rules, characters(r[0], r[1], jsonRanges))
		for c := r[0]; c <= min(r[1], '\\'); c++ {
			if c < ' ' || c == '"' || c == '\\' {
				quoted := ordered.Encode(string(c))
				rules = append(rules, Literal(quoted[1:len(quoted)-1]))
			}
		}
	}
	t.spend(8 * len(rules))
	return Choice(rules...)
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
