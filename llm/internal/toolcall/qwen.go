package toolcall

import (
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/heddle/heddle/llm/internal/grammar"
	"github.com/heddle/heddle/llm/internal/ordered"
)

const functionOpen, functionClose = "<function=", "</function>"

// QwenXML is the format of Qwen 3.5 and Qwen3-Coder. Each of these tags has a line to itself:
//
//	<tool_call> <function=NAME> <parameter=KEY> VALUE </parameter> </function> </tool_call>
var QwenXML = &Format{
	opener: Hermes.opener, closer: Hermes.closer, Markers: Hermes.Markers, Notation: grammar.XML,
	signature: regexp.MustCompile(`<tool_call>\s*<function=probe>\s*<parameter=`),
	rule: func(name string, arguments *grammar.Rule) *grammar.Rule {
		return grammar.Sequence(grammar.Literal("\n"+functionOpen+name+">\n"), arguments, grammar.Literal(functionClose+"\n"+Hermes.closer))
	},
	scan:   tagged(functionOpen, functionClose, grammar.ParameterOpen, valueEnds...),
	decode: decodeXML,
	preview: func(body string, tools map[string][]byte) (name, arguments string) {
		name, arguments, _ = readXML(body, tools)
		return name, arguments
	},
}

// A value ends at a closing tag that begins or ends a line, which one within a string of JSON cannot do.
var (
	valueEnds = []string{"\n" + grammar.ParameterClose, grammar.ParameterClose + "\n"}
	valueEnd  = regexp.MustCompile(strings.Join(valueEnds, "|"))
)

func decodeXML(body string, tools map[string][]byte) []Call {
	if name, arguments, whole := readXML(body, tools); whole {
		return newCall(name, arguments)
	}
	return nil
}

// readXML rewrites the parameters as JSON, as far as they go.
func readXML(body string, tools map[string][]byte) (name, arguments string, whole bool) {
	name, rest, ok := cutBetween(body, functionOpen, ">")
	if !ok {
		return "", "", false
	}
	properties := grammar.NewProperties(tools[name])
	var members []string
	for ok && trimLeft(rest) != functionClose {
		var key string
		if key, rest, ok = cutBetween(rest, grammar.ParameterOpen, ">"); !ok {
			break
		}
		end := valueEnd.FindStringIndex(rest)
		if ok = end != nil; ok {
			members = append(members, ordered.Encode(key)+":"+properties.Value(key, strings.TrimPrefix(rest[:end[0]], "\n")))
			rest = rest[end[1]:]
		} else if text := strings.TrimPrefix(rest, "\n"); staysString(properties, key, text) {
			members = append(members, ordered.Encode(key)+":"+openString(text, len(valueEnds[0])))
		}
	}
	if arguments = "{" + strings.Join(members, ","); ok {
		arguments += "}"
	}
	return name, arguments, ok
}

// staysString reports whether a parameter that begins with text is a string, however it goes on.
func staysString(properties *grammar.Properties, key, text string) bool {
	if text = strings.TrimSpace(text); len(text) <= len("false")+len(valueEnds[0]) {
		return false
	}
	for first, value := range map[string]string{"{": "{}", "[": "[]", "-0123456789": "1"} {
		if strings.ContainsAny(text[:1], first) {
			return properties.Value(key, value) != value
		}
	}
	return true
}

// openString returns text as a JSON string that has not ended, less the last
// bytes, which may be the start of its closing tag.
func openString(text string, held int) string {
	n := max(0, len(text)-held)
	for n > 0 && !utf8.RuneStart(text[n]) {
		n--
	}
	return strings.TrimSuffix(ordered.Encode(text[:n]), `"`)
}

// cutBetween returns what is between open, which must come first but for white space, and close.
func cutBetween(text, open, close string) (inside, rest string, ok bool) {
	if text, ok = strings.CutPrefix(trimLeft(text), open); !ok {
		return "", "", false
	}
	return strings.Cut(text, close)
}
