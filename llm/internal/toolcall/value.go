package toolcall

import (
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/heddle/heddle/llm/internal/grammar"
	"github.com/heddle/heddle/llm/internal/ordered"
)

// asJSON returns the value that is all of text as compact JSON, or nothing.
func asJSON(text string) string {
	const end = "]" // so that a number is known to have ended
	if r := (reader{Format: Hermes, rest: text + end}); r.value(0) && trimLeft(r.rest) == end {
		return string(r.json)
	}
	return ""
}

// value rewrites as JSON a value in JSON, Python or Gemma's notation. Models mix them.
func (r *reader) value(depth int) bool {
	switch {
	case depth > ordered.MaxDepth:
		return false
	case r.take("{"):
		return r.list("{}", "}", func() bool { return r.key() && r.take(":") && r.member(depth) })
	case r.take("["):
		return r.list("[]", "]", func() bool { return r.value(depth + 1) })
	case r.peek(grammar.GemmaQuote) || r.peek(`"`) || r.peek("'"):
		return r.string()
	}
	word, ok := r.word(whiteSpace + `,:<"'()[]{}`)
	if word = grammar.FromPython(word); !ok || !json.Valid([]byte(word)) {
		return false
	}
	r.write(word)
	return true
}

func (r *reader) member(depth int) bool {
	r.write(":")
	return r.value(depth + 1)
}

// list reads items up to closer, and writes them between brackets.
func (r *reader) list(brackets, closer string, item func() bool) bool {
	r.write(brackets[:1])
	for first := true; !r.take(closer); first = false {
		if !first {
			if !r.take(",") {
				return false
			}
			r.write(",")
		}
		if !item() {
			return false
		}
	}
	r.write(brackets[1:])
	return true
}

func (r *reader) key() bool {
	if r.Notation == grammar.Gemma && !r.peek(grammar.GemmaQuote) {
		return r.bareKey(":<}")
	}
	return r.string()
}

func (r *reader) string() bool {
	switch {
	case r.take(`"`):
		return r.escaped('"')
	case r.take("'"):
		return r.escaped('\'')
	case !r.take(grammar.GemmaQuote):
		return false
	}
	text, rest, ok := strings.Cut(r.rest, grammar.GemmaQuote)
	if !ok {
		return r.unfinished(text, len(grammar.GemmaQuote))
	}
	r.write(ordered.Encode(text))
	r.rest = rest
	return true
}

// unfinished writes text as a string that has not ended, less the last bytes,
// which may be the start of its closing tag.
func (r *reader) unfinished(text string, held int) bool {
	n := max(0, len(text)-held)
	for n > 0 && !utf8.RuneStart(text[n]) {
		n--
	}
	r.write(strings.TrimSuffix(ordered.Encode(text[:n]), `"`))
	r.short = true
	return false
}

var (
	jsonEscape   = regexp.MustCompile(`^\\(?:["\\/bfnrt]|u[[:xdigit:]]{4})`)
	pythonEscape = regexp.MustCompile(`^\\(?:x[[:xdigit:]]{2}|U[[:xdigit:]]{8})`)
	cutEscape    = regexp.MustCompile(`^\\(?:[xuU][[:xdigit:]]{0,7})?$`)
)

// escaped reads a string after its opening quote. Some templates put a string between
// single quotes as it is, so such a quote ends it only before a sign that can follow a value.
func (r *reader) escaped(quote byte) bool {
	r.write(`"`)
	for !r.short {
		plain := strings.IndexFunc(r.rest, func(c rune) bool { return c < ' ' || c == '"' || c == rune(quote) || c == '\\' })
		if plain < 0 {
			r.write(r.rest)
			break
		}
		r.write(r.rest[:plain])
		r.rest = r.rest[plain:]
		if r.rest[0] == '\\' {
			r.escape()
			continue
		}
		b := r.rest[0]
		r.rest = r.rest[1:]
		if b == quote && (quote == '"' || r.peek(",") || r.peek(":") || r.peek(")") || r.peek("]") || r.peek("}")) {
			r.write(`"`)
			return true
		}
		r.character(rune(b))
	}
	r.short = true
	return false
}

// escape reads from a backslash. As in Python, one that begins no escape stands for itself.
func (r *reader) escape() {
	text := r.rest[:min(len(r.rest), len(`\U00000000`))]
	n := 1
	if escape := jsonEscape.FindString(text); escape != "" {
		r.write(escape)
		n = len(escape)
	} else if escape := pythonEscape.FindString(text); escape != "" {
		c, _ := strconv.ParseInt(escape[2:], 16, 32) // out of range gives U+FFFD
		r.character(rune(c))
		n = len(escape)
	} else if strings.HasPrefix(text, `\'`) {
		r.character('\'')
		n = 2
	} else {
		r.short = cutEscape.MatchString(text)
		r.character('\\')
	}
	r.rest = r.rest[n:]
}

func (r *reader) character(c rune) {
	quoted := ordered.Encode(string(c))
	r.write(quoted[1 : len(quoted)-1])
}
