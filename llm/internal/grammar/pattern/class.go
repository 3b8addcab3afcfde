package pattern

import (
	"fmt"
	"maps"
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
)

// A class is a set of characters, and the letters of the alphabet that make it up.
type class struct {
	ranges  []rune // sorted pairs of low and high, as in regexp/syntax
	letters []bool
}

func (c *class) has(r rune) bool {
	i, found := slices.BinarySearch(c.ranges, r)
	return found || i%2 == 1
}

// disputed holds the characters that \s, \d and \w match in some validators only.
// JavaScript, Python, Rust and Go all differ, so a text never relies on one of these.
var disputed = map[string]string{
	`\s`: `[\v\x1c-\x1f\x{85}\x{a0}\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}\x{feff}]`,
	`\d`: `[^\P{Nd}0-9]`,
	`\w`: `[^\x00-\x7f\pP\pS\pZ]`,
}

// emoji holds a part of each property that Go has no table for, as schemas name them.
var emoji = map[string]string{
	`\p{Extended_Pictographic}`: pictographs, `\p{Emoji}`: pictographs,
	`\p{Emoji_Component}`:    `\x{200d}\x{fe0f}\x{1f3fb}-\x{1f3ff}`,
	`\p{Regional_Indicator}`: `\x{1f1e6}-\x{1f1ff}`,
}

const pictographs = `\x{2705}\x{2728}\x{2764}\x{2b50}\x{1f300}-\x{1f320}\x{1f337}-\x{1f37c}\x{1f380}-\x{1f393}\x{1f400}-\x{1f43e}` +
	`\x{1f442}-\x{1f4fc}\x{1f525}\x{1f5fb}-\x{1f64f}\x{1f680}-\x{1f6c5}\x{1f910}-\x{1f93a}\x{1f947}-\x{1f9af}`

var escape = regexp.MustCompile(`(?s)\\(?:[pPu]\{[^}]*\}|u[dD][89abAB]..\\u....|u....|.)|\[`)

type classKey struct {
	text, flags string
	negated     bool
}

// class reads a character, an escape or a class in brackets. It leaves out what validators
// disagree on, or includes it if the class is negated by a look-ahead.
func (c *compiler) class(text, flags string, negated bool) *class {
	key := classKey{text, flags, negated}
	if c.classes[key] == nil {
		c.classes[key] = &class{ranges: readClass(text, flags, negated)}
		c.spend(8 * len(c.classes[key].ranges))
	}
	return c.classes[key]
}

func readClass(text, flags string, negated bool) []rune {
	switch {
	case text == "[]":
		return nil
	case text == "[^]" || text == "." && strings.Contains(flags, "s"):
		return []rune{0, unicode.MaxRune}
	case text == "." && !negated:
		text = `[^\n\r\x{2028}\x{2029}]`
	case text[0] == '\\':
		text = "[" + text + "]"
	}
	complement := strings.HasPrefix(text, "[^")
	var escapes []string
	text = text[:1] + escape.ReplaceAllStringFunc(text[1:], func(e string) string {
		escapes = append(escapes, e)
		if part, ok := emoji[e]; ok && !complement && !negated {
			return part
		}
		return goEscape(e)
	})
	ranges := parseClass("(?" + flags + ":" + text + ")")
	if slices.Equal(ranges, []rune{0, unicode.MaxRune}) {
		return ranges
	}
	for _, e := range slices.Compact(slices.Sorted(slices.Values(escapes))) {
		characters, ok := disputed[strings.ToLower(e)]
		switch included := complement == (disputed[e] != ""); {
		case ok && included && !negated:
			ranges = invert(union(invert(ranges), parseClass(characters)))
		case ok && !included && negated:
			ranges = union(ranges, parseClass(characters))
		}
	}
	return ranges
}

// goEscape respells one of ECMAScript's escapes within brackets.
func goEscape(e string) string {
	switch {
	case e == "[":
		return `\[`
	case e == `\b`:
		return `\x08`
	case strings.HasPrefix(e, `\u`):
		digits := strings.Trim(e[2:], "{}")
		if first, second, ok := strings.Cut(digits, `\u`); ok {
			high, _ := strconv.ParseUint(first, 16, 16)
			low, _ := strconv.ParseUint(second, 16, 16)
			return fmt.Sprintf(`\x{%x}`, utf16.DecodeRune(rune(high), rune(low)))
		}
		return `\x{` + digits + "}"
	}
	if _, value, ok := strings.Cut(e, "="); ok && len(e) > 2 { // such as \p{Script=Greek}
		return e[:3] + value
	}
	return e
}

// parseClass returns the ranges of an expression for one character, in Go's syntax.
func parseClass(text string) (ranges []rune) {
	re, err := syntax.Parse(text, syntax.Perl)
	if err != nil {
		fail("%.200s", strings.TrimPrefix(err.Error(), "error parsing regexp: "))
	}
	switch re.Op {
	case syntax.OpAnyChar:
		return invert(nil)
	case syntax.OpAnyCharNotNL:
		return invert([]rune{'\n', '\n'})
	case syntax.OpLiteral:
		r := re.Rune[0]
		for other := unicode.SimpleFold(r); re.Flags&syntax.FoldCase != 0 && other != r; other = unicode.SimpleFold(other) {
			ranges = append(ranges, other, other)
		}
		return union(ranges, []rune{r, r})
	}
	return re.Rune
}

func union(a, b []rune) (ranges []rune) {
	for _, r := range slices.SortedFunc(slices.Chunk(slices.Concat(a, b), 2), slices.Compare) {
		if last := len(ranges) - 1; last > 0 && r[0] <= ranges[last]+1 {
			ranges[last] = max(ranges[last], r[1])
		} else {
			ranges = append(ranges, r...)
		}
	}
	return ranges
}

func invert(ranges []rune) (others []rune) {
	var low rune
	for r := range slices.Chunk(append(slices.Clone(ranges), unicode.MaxRune+1, 0), 2) {
		if low < r[0] {
			others = append(others, low, r[0]-1)
		}
		low = r[1] + 1
	}
	return others
}

// alphabet divides the characters into letters: sets that no class tells apart.
// It returns the ranges of each, and tells each class which letters it has.
func (c *compiler) alphabet() (letters [][]rune) {
	classes, cuts := slices.Collect(maps.Values(c.classes)), []rune{0, unicode.MaxRune + 1}
	for _, class := range classes {
		for r := range slices.Chunk(class.ranges, 2) {
			cuts = append(cuts, r[0], r[1]+1)
		}
	}
	slices.Sort(cuts)
	cuts = slices.Compact(cuts)
	c.spend(len(cuts) * len(classes) / 4)
	numbers, members := map[string]int{}, make([]byte, len(classes))
	for i, low := range cuts[:len(cuts)-1] {
		for j, class := range classes {
			if members[j] = 0; class.has(low) {
				members[j] = 1
			}
		}
		n, ok := numbers[string(members)]
		if !ok {
			n, numbers[string(members)], letters = len(letters), len(letters), append(letters, nil)
			for j, class := range classes {
				class.letters = append(class.letters, members[j] == 1)
			}
		}
		letters[n] = append(letters[n], low, cuts[i+1]-1)
	}
	return letters
}
