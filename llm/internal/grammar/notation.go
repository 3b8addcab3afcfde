package grammar

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle/heddle/llm/internal/ordered"
)

// A Notation is a way of writing JSON's values.
type Notation struct {
	inner *Notation // of the values within an array or an object, if it is another

	// canonical has one spelling for each value, so that the items of a set differ if their texts do.
	canonical *Notation

	braces     string // around an object
	space      *Rule  // inside brackets and braces
	comma      *Rule
	keyOpen    string // comes before the name of a member, and keyClose after it
	keyClose   *Rule
	keyEnd     string // begins keyClose, so that a name without quotes cannot hold it
	quotedKeys bool   // a name may be a string of this notation too
	sorted     bool   // members come in order of name
	python     bool   // None, True and False are words too

	// If end is set, a string has no escapes. It is written as open, its text,
	// padding and end, and cannot hold end, which begins with '<'.
	open, padding, end string
	before, after      string // are around a value that is not a string
}

// GemmaQuote stands on both sides of a string in Gemma's notation.
const GemmaQuote = `<|"|>`

var (
	comma, colon = Sequence(Literal(","), Space), Sequence(Literal(":"), Optional(Literal(" ")))
	word         = Repeat(Choice(Alphanumeric, oneOf("_-.$")), 1, Unbounded)

	// JSON is JSON itself.
	JSON = withCanonical(Notation{braces: "{}", space: Space, comma: comma, keyOpen: `"`, keyClose: Sequence(quote, colon)}, ", ", `": `)

	// bare is for the name of a member: a string of canonical JSON, without its quotes.
	bare = withCanonical(Notation{}, "", "").canonical

	// Gemma is that of Gemma 4: {count:1,name:<|"|>text<|"|>}.
	Gemma = withCanonical(Notation{
		braces: "{}", space: Space, comma: comma, keyClose: colon, quotedKeys: true, sorted: true, python: true, open: GemmaQuote, end: GemmaQuote,
	}, ",", ":")

	// Python is a call's keyword arguments, for an object only: (count=1, name="text").
	Python = &Notation{
		inner:  withCanonical(Notation{braces: "{}", space: Space, comma: comma, keyOpen: JSON.keyOpen, keyClose: JSON.keyClose, python: true}, ", ", `": `),
		braces: "()", space: empty, comma: comma, keyEnd: "=", keyClose: Literal("="),
	}
)

// Elements describes a notation like XML, for an object only. Each member has a line:
//
//	KeyOpen name KeyClose [String or Other] Padding value Padding Close
//
// The value is a string as it is, or any other as JSON.
type Elements struct {
	KeyOpen, KeyClose string
	String, Other     string // before a string, and before any other value
	Padding           string
	Close             string // begins with '<'
	// Last is set if members may share a line. It is the tag after them all.
	Last string
}

// Notation returns the notation that e describes.
func (e Elements) Notation() *Notation {
	n := &Notation{
		inner: &Notation{
			inner: JSON, braces: JSON.braces, space: Space, comma: comma, keyOpen: JSON.keyOpen, keyClose: JSON.keyClose, python: true,
			open: e.String, padding: e.Padding, end: e.Close, before: e.Other, after: e.Padding + e.Close,
		},
		comma: Literal("\n"), keyOpen: e.KeyOpen, keyEnd: e.KeyClose, keyClose: Literal(e.KeyClose + e.Padding),
	}
	if e.Last != "" {
		n.comma = Optional(n.comma)
		n.keyClose = Sequence(n.keyClose, n.comma)
	}
	return n
}

// wordPattern is word as a pattern.
const wordPattern = `^[\w.$-]+$`

func withCanonical(n Notation, comma, keyClose string) *Notation {
	canonical := n
	canonical.space, canonical.comma, canonical.keyClose = empty, Literal(comma), Literal(keyClose)
	canonical.sorted, canonical.python = true, false
	n.canonical, canonical.canonical = &canonical, &canonical
	return &n
}

func (n *Notation) isCanonical() bool { return n.canonical == n }

// hasJSONKeys reports whether a member's name is a string of JSON, rather than bare text.
func (n *Notation) hasJSONKeys() bool { return n.keyOpen == `"` }

// key matches all that comes before the value of the member with this name.
func (n *Notation) key(name string) *Rule {
	switch {
	case n.hasJSONKeys():
		return Sequence(Literal(strings.TrimSuffix(ordered.Encode(name), `"`)), n.keyClose)
	case !n.quotedKeys:
		if strings.Index(name+n.keyEnd, n.keyEnd) < len(name) || n == Python && !isBare(name, ")") {
			return nil
		}
		return Sequence(Literal(n.keyOpen+name), n.keyClose)
	case !isBare(name, ":<}"):
		return Sequence(unescapedText(n.open, name, "", n.end), n.keyClose)
	}
	return Sequence(Literal(name), n.keyClose)
}

// isBare reports whether a name can stand without quotes, where one of enders would end it.
func isBare(name, enders string) bool {
	return name != "" && name == strings.TrimSpace(name) && !strings.ContainsAny(name, enders)
}

// anyKey is key for a member of any name.
func (n *Notation) anyKey() *Rule {
	name := word
	if n.hasJSONKeys() {
		name = Repeat(n.within().character(), 0, Unbounded)
	} else if n.quotedKeys && !n.isCanonical() {
		name = Choice(word, Sequence(Literal(n.open), Until(n.end)))
	}
	return Sequence(Literal(n.keyOpen), name, n.keyClose)
}

func (n *Notation) within() *Notation { return cmp.Or(n.inner, n) }

// unescapedText matches text between its delimiters, or nothing if it holds end.
func unescapedText(open, text, padding, end string) *Rule {
	if strings.Contains(text, end) {
		return nil
	}
	return Literal(open + text + padding + end)
}

var pythonWords = map[string]string{"null": "None", "true": "True", "false": "False"}

// constant matches a number or one of JSON's words.
func (n *Notation) constant(text string) *Rule {
	if other, ok := pythonWords[text]; ok && n.python {
		return Choice(Literal(text), Literal(other))
	}
	return Literal(text)
}

// object puts members between braces, or none if that may be. Without braces, each ends its line.
func (n *Notation) object(members *Rule, mayBeEmpty bool) *Rule {
	if n.braces != "" {
		return n.enclosed(n.braces, members, mayBeEmpty)
	}
	if members = Sequence(members, n.comma); mayBeEmpty {
		return Optional(members)
	}
	return members
}

// list matches one or more items with commas between them.
func (n *Notation) list(item *Rule, count span) *Rule {
	more := count.after(1)
	return Sequence(item, Repeat(Sequence(n.comma, item), more.min, more.max))
}

// order arranges an object's names as the notation writes them.
func (n *Notation) order(names []string) {
	if n.sorted { // as Jinja's dictsort does
		slices.SortStableFunc(names, func(a, b string) int { return strings.Compare(strings.ToLower(a), strings.ToLower(b)) })
	}
}

// literal matches one value, as [ordered.Parse] returns it.
func (n *Notation) literal(v any) (rule *Rule) {
	if n == JSON {
		return Literal(ordered.Encode(v))
	}
	var parts []*Rule
	switch v := v.(type) {
	case string:
		if text := ordered.Encode(v); n.end == "" {
			return n.quoted(Literal(text[1 : len(text)-1]))
		}
		return unescapedText(n.open, v, n.padding, n.end)
	case []any:
		for _, item := range v {
			parts = append(parts, n.comma, n.within().literal(item))
		}
		rule = n.enclosed("[]", separated(parts), len(v) == 0)
	case ordered.Object:
		names, values := make([]string, len(v)), map[string]any{}
		for i, m := range v {
			names[i], values[m.Name] = m.Name, m.Value
		}
		n.order(names)
		for _, name := range names {
			parts = append(parts, n.comma, Sequence(n.key(name), n.within().literal(values[name])))
		}
		rule = n.object(separated(parts), len(v) == 0)
	default:
		text := ordered.Encode(v)
		if f, err := strconv.ParseFloat(text, 64); err == nil && n.isCanonical() && strings.ContainsAny(text, ".eE") {
			text = strconv.FormatFloat(f, 'f', -1, 64)
		}
		rule = n.constant(text)
	}
	return Sequence(Literal(n.before), rule, Literal(n.after))
}

// separated matches items that each follow a separator, less the first separator.
func separated(parts []*Rule) *Rule {
	if parts == nil {
		return nil
	}
	return Sequence(parts[1:]...)
}

// enclosed puts content between brackets, or nothing if that may be.
func (n *Notation) enclosed(brackets string, content *Rule, mayBeEmpty bool) *Rule {
	content = Sequence(content, n.space)
	if mayBeEmpty {
		content = Optional(content)
	}
	rule := Sequence(Literal(brackets[:1]), n.space, content, Literal(brackets[1:]))
	if rule != nil {
		rule.nests = true
	}
	return rule
}
