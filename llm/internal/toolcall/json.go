package toolcall

import (
	"cmp"
	"encoding/json"
	"regexp"
	"strings"

	"github.com/heddle/heddle/llm/internal/grammar"
)

const mistralCalls, mistralID, mistralArguments = "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"

// The formats whose arguments are JSON. Llama 3 has no opener: a call is a reply that begins with a brace.
var (
	Hermes = &Format{
		opener: "<tool_call>", closer: "</tool_call>", Markers: []string{"<tool_call>", "</tool_call>"},
		Notation: grammar.JSON, scan: (*scanner).json, decode: decodeObjects, preview: previewObject,
		signature: regexp.MustCompile(`<tool_call>\s*\{"name": "probe", "arguments": \{`),
		rule: func(name string, arguments *grammar.Rule) *grammar.Rule {
			return grammar.Sequence(grammar.Literal("\n"), object(name, "arguments", arguments), grammar.Literal("}\n</tool_call>"))
		},
	}
	Llama3 = &Format{
		Notation: grammar.JSON, scan: (*scanner).json, decode: decodeOffered, preview: previewOffered,
		signature: regexp.MustCompile(`\|>\s*\{"name": "probe", "parameters": \{`),
		rule: func(name string, arguments *grammar.Rule) *grammar.Rule {
			return grammar.Sequence(object(name, "parameters", arguments), grammar.Literal("}"))
		},
	}
	// MistralList is that of Mistral 7B, Mixtral and Nemo.
	MistralList = &Format{
		opener: mistralCalls, Markers: []string{mistralCalls}, ShortIDs: true,
		Notation: grammar.JSON, scan: (*scanner).json, decode: decodeObjects, preview: previewObject,
		signature: regexp.MustCompile(`\[TOOL_CALLS\] ?\[\{"name": "probe"`),
		rule: func(name string, arguments *grammar.Rule) *grammar.Rule {
			return grammar.Sequence(optional(" "), grammar.Literal("["), object(name, "arguments", arguments),
				grammar.Optional(grammar.Sequence(grammar.Literal(`, "id": "`), shortID, grammar.Literal(`"`))), grammar.Literal("}]"))
		},
	}
	// MistralNamed is that of Mistral Small 3.2 and later.
	MistralNamed = &Format{
		opener: mistralCalls, Markers: []string{mistralCalls, mistralID, mistralArguments}, ShortIDs: true,
		Notation:  grammar.JSON,
		signature: regexp.MustCompile(`\[TOOL_CALLS\]probe(\[CALL_ID\]\w+)?\[ARGS\]\{`),
		rule: func(name string, arguments *grammar.Rule) *grammar.Rule {
			id := grammar.Optional(grammar.Sequence(grammar.Literal(mistralID), shortID))
			return grammar.Sequence(grammar.Literal(name), id, grammar.Literal(mistralArguments), arguments)
		},
		scan: func(s *scanner, body string) (int, bool) {
			if s.inBody = s.inBody || s.pass(body, mistralArguments); !s.inBody {
				return 0, false
			}
			return s.json(body)
		},
		decode: func(body string, _ map[string][]byte) []Call {
			return newCall(cutNamed(body))
		},
		preview: func(body string, _ map[string][]byte) (string, string) { return previewJSON(cutNamed(body)) },
	}
)

func cutNamed(body string) (name, arguments string) {
	header, arguments, _ := strings.Cut(body, mistralArguments)
	name, _, _ = strings.Cut(header, mistralID)
	return strings.TrimSpace(name), arguments
}

var shortID = grammar.Repeat(grammar.Alphanumeric, IDLength, IDLength)

// object matches a call's JSON object, up to its closing brace.
func object(name, key string, arguments *grammar.Rule) *grammar.Rule {
	return grammar.Sequence(grammar.Literal(`{"name": `), grammar.Quoted(name), grammar.Literal(`, "`+key+`": `), arguments)
}

// decodeObjects reads an object with a name and arguments, or a list of them.
func decodeObjects(body string, _ map[string][]byte) (calls []Call) {
	if !strings.HasPrefix(trimLeft(body), "[") {
		body = "[" + body + "]"
	}
	var list []struct {
		Name                  string
		Arguments, Parameters json.RawMessage
	}
	if json.Unmarshal([]byte(body), &list) != nil {
		return nil
	}
	for _, written := range list {
		arguments := cmp.Or(string(written.Arguments), string(written.Parameters), "{}")
		if arguments[0] == '"' { // some models quote the object, as OpenAI's API does
			_ = json.Unmarshal([]byte(arguments), &arguments)
		}
		call := newCall(written.Name, arguments)
		if call == nil {
			return nil
		}
		calls = append(calls, call...)
	}
	return calls
}

// decodeOffered is decodeObjects where only the name tells a call from an answer in JSON.
func decodeOffered(body string, tools map[string][]byte) []Call {
	calls := decodeObjects(body, tools)
	for _, c := range calls {
		if _, offered := tools[c.Name]; !offered {
			return nil
		}
	}
	return calls
}

var objectStart = regexp.MustCompile(`^\s*\[?\s*\{\s*"name"\s*:\s*"([^"\\]+)"\s*,\s*"(?:arguments|parameters)"\s*:`)

func previewObject(body string, _ map[string][]byte) (name, arguments string) {
	match := objectStart.FindStringSubmatch(body)
	if match == nil {
		return "", ""
	}
	return previewJSON(match[1], body[len(match[0]):])
}

func previewOffered(body string, tools map[string][]byte) (name, arguments string) {
	name, arguments = previewObject(body, tools)
	if _, offered := tools[name]; !offered {
		return "", ""
	}
	return name, arguments
}

// previewJSON is a preview of the object with which text begins. Like a whole call, it is compact.
func previewJSON(name, text string) (string, string) {
	if !strings.HasPrefix(trimLeft(text), "{") {
		return "", ""
	}
	var s scanner
	var compact strings.Builder
	for i, ended := 0, false; i < len(text) && !ended; i++ {
		if _, ended = s.json(text[:i+1]); s.inString || strings.IndexByte(whiteSpace, text[i]) < 0 {
			compact.WriteByte(text[i])
		}
	}
	return name, compact.String()
}
