package toolcall

import (
	"regexp"
	"strings"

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
}

// A value ends at a closing tag that begins or ends a line, which one within a string of JSON cannot do.
var (
	valueEnds = []string{"\n" + grammar.ParameterClose, grammar.ParameterClose + "\n"}
	valueEnd  = regexp.MustCompile(strings.Join(valueEnds, "|"))
)

func decodeXML(body string, tools map[string][]byte) []Call {
	name, rest, ok := cutBetween(body, functionOpen, ">")
	if !ok {
		return nil
	}
	properties := grammar.NewProperties(tools[name])
	var members []string
	for trimLeft(rest) != functionClose {
		var key string
		key, rest, ok = cutBetween(rest, grammar.ParameterOpen, ">")
		end := valueEnd.FindStringIndex(rest)
		if !ok || end == nil {
			return nil
		}
		text := strings.TrimPrefix(rest[:end[0]], "\n")
		rest = rest[end[1]:]
		members = append(members, ordered.Encode(key)+":"+properties.Value(key, text))
	}
	return newCall(name, "{"+strings.Join(members, ",")+"}")
}

// cutBetween returns what is between open, which must come first but for white space, and close.
func cutBetween(text, open, close string) (inside, rest string, ok bool) {
	if text, ok = strings.CutPrefix(trimLeft(text), open); !ok {
		return "", "", false
	}
	return strings.Cut(text, close)
}
