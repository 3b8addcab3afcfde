package grammar

import (
	"cmp"
	"slices"
	"strings"

	"github.com/heddle/heddle/llm/internal/ordered"
)

// A Notation is a way of writing JSON's values.
type Notation struct {
	inner *Notation // of the values within an array or an object, if it is another

	braces        string // around an object
	comma, anyKey *Rule
	key           func(name string) *Rule // all that comes before a member's value
	sorted        bool                    // members come in order of name
	python        bool                    // None, True and False are words too

	// If end is set, a string has no escapes. It is written as open, its text,
	// padding and end, and cannot hold end, which begins with '<'.
	open, padding, end string
	after              string // follows a value that is not a string
}

// GemmaQuote stands on both sides of a string in Gemma's notation.
const GemmaQuote = `<|"|>`

// The tags around a value in the XML notation. The first is followed by a name and '>'.
const ParameterOpen, ParameterClose = "<parameter=", "</parameter>"

var (
	comma, colon = Sequence(Literal(","), Space), Sequence(Literal(":"), Optional(Literal(" ")))
	word         = Repeat(Choice(Alphanumeric, oneOf("_-.$")), 1, Unbounded)

	// JSON is JSON itself.
	JSON = &Notation{
		braces: "{}", comma: comma, anyKey: Sequence(anyString, colon),
		key: func(name string) *Rule { return Sequence(Quoted(name), colon) },
	}

	// Gemma is that of Gemma 4: {count:1,name:<|"|>text<|"|>}.
	Gemma = &Notation{
		braces: "{}", comma: comma, sorted: true, python: true, open: GemmaQuote, end: GemmaQuote,
		anyKey: Sequence(Choice(word, Sequence(Literal(GemmaQuote), Until(GemmaQuote))), colon),
		key: func(name string) *Rule {
			if name == "" || name != strings.TrimSpace(name) || strings.ContainsAny(name, ":<}") {
				return Sequence(unescapedText(GemmaQuote, name, "", GemmaQuote), colon)
			}
			return Sequence(Literal(name), colon)
		},
	}

	// XML is that of Qwen 3.5, for an object only. Each member is a parameter
	// element, which holds a string as it is and any other value as JSON.
	XML = &Notation{
		inner: &Notation{
			inner: JSON, braces: JSON.braces, comma: comma, anyKey: JSON.anyKey, key: JSON.key,
			python: true, padding: "\n", end: ParameterClose, after: "\n" + ParameterClose,
		},
		comma: Literal("\n"), anyKey: Sequence(Literal(ParameterOpen), word, Literal(">\n")),
		key: func(name string) *Rule {
			return Sequence(unescapedText(ParameterOpen, name, "", ">"), Literal("\n"))
		},
	}
)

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
		return enclosed(n.braces, members, mayBeEmpty)
	}
	if members = Sequence(members, n.comma); mayBeEmpty {
		return Optional(members)
	}
	return members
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
		return unescapedText(n.open, v, n.padding, n.end)
	case []any:
		for _, item := range v {
			parts = append(parts, comma, n.within().literal(item))
		}
		rule = enclosed("[]", separated(parts), len(v) == 0)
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
		rule = n.constant(ordered.Encode(v))
	}
	return Sequence(rule, Literal(n.after))
}

// separated matches items that each follow a separator, less the first separator.
func separated(parts []*Rule) *Rule {
	if parts == nil {
		return nil
	}
	return Sequence(parts[1:]...)
}

// enclosed puts content between brackets, or nothing if that may be.
func enclosed(brackets string, content *Rule, mayBeEmpty bool) *Rule {
	content = Sequence(content, Space)
	if mayBeEmpty {
		content = Optional(content)
	}
	return Sequence(Literal(brackets[:1]), Space, content, Literal(brackets[1:]))
}
