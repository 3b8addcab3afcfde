package toolcall

import (
	"strings"

	"github.com/heddle/heddle/llm/internal/grammar"
	"github.com/heddle/heddle/llm/internal/ordered"
)

// readElements reads arguments that are each an element.
func (r *reader) readElements() bool {
	properties := grammar.NewProperties(r.tools[r.call.Name])
	if !r.peek(r.elements.KeyOpen) {
		r.write("{}")
		return true
	}
	for sign := "{"; r.take(r.elements.KeyOpen); sign = "," {
		if r.write(sign); !r.element(properties) {
			return false
		}
	}
	r.write("}")
	return true
}

func (r *reader) element(properties *grammar.Properties) bool {
	e := r.elements
	key, rest, ok := strings.Cut(r.rest, e.KeyClose)
	if !ok {
		r.short = true
		return false
	}
	r.rest = rest
	r.write(ordered.Encode(key) + ":")

	// isValue reports whether a text that reads as this JSON is that, and not a string.
	isValue := func(value string) bool { return properties.Prefers(key, value) }
	switch {
	case !r.take(e.String):
		if isValue = func(string) bool { return true }; !r.take(e.Other) {
			return false
		}
	case e.String != e.Other:
		isValue = func(string) bool { return false }
	}

	text, rest, ok := cutElement(r.rest, e)
	if text = strings.TrimPrefix(text, e.Padding); !ok {
		if held := len(e.Padding+e.Close) + max(len(e.KeyOpen), len(e.Last)); staysString(text, held, isValue) {
			return r.unfinished(text, held)
		}
		r.short = true
		return false
	}
	value := asJSON(text)
	if value == "" || value[0] == '"' || !isValue(value) {
		value = ordered.Encode(text)
	}
	r.write(value)
	r.rest = rest
	return true
}

// cutElement cuts text around the tag that closes a value. That is one at an end of a line,
// where it cannot be within a string of JSON, or else one that the next tag follows.
func cutElement(text string, e *grammar.Elements) (value, rest string, ok bool) {
	for end := 0; ; end += len(e.Close) {
		i := strings.Index(text[end:], e.Close)
		if i < 0 {
			return text, "", false
		}
		end += i
		value, rest = text[:end], text[end+len(e.Close):]
		if value, padded := strings.CutSuffix(value, e.Padding); padded && e.Padding != "" {
			return value, rest, true
		}
		if strings.HasPrefix(rest, "\n") || e.Last != "" && (strings.HasPrefix(rest, e.KeyOpen) || strings.HasPrefix(rest, e.Last)) {
			return value, rest, true
		}
	}
}

// staysString reports whether a value that begins with text is a string, however it goes on.
// Its last bytes are held, since they may be a tag.
func staysString(text string, held int, isValue func(string) bool) bool {
	if text = strings.TrimSpace(text); len(text) <= len("false")+held {
		return false
	}
	for first, value := range map[string]string{"{": "{}", "[": "[]", "-0123456789": "1"} {
		if strings.ContainsAny(text[:1], first) {
			return !isValue(value) && (value != "1" || !isValue("0.5"))
		}
	}
	return asJSON(text[:len(text)-held]) == ""
}
