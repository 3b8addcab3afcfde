package toolcall

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/heddle/heddle/llm/internal/grammar"
	"github.com/heddle/heddle/llm/internal/ordered"
)

// A reader reads a call from a text that may still grow. Its methods report success,
// and after a failure rest is what follows the part that was well formed.
type reader struct {
	*Format
	tools map[string][]byte
	rest  string
	// short is set once the text has run out where more of it could change the result.
	short bool
	// call has what is certain so far, with the arguments as compact JSON.
	call Call
	json []byte // of the value that is being read
}

// readCall reads one call, as the format describes it or else as any object with the same members.
func (r *reader) readCall() bool {
	start := r.rest
	if ok := r.match(r.Format.call); ok || r.short || !r.object {
		return ok
	}
	var written struct {
		Name                  string
		ToolName              string `json:"tool_name"`
		Arguments, Parameters json.RawMessage
	}
	r.rest, r.json, r.call = start, nil, Call{}
	if !r.peek("{") || !r.value(0) || json.Unmarshal(r.json, &written) != nil {
		return false
	}
	arguments := cmp.Or(string(written.Arguments), string(written.Parameters), "{}")
	_ = json.Unmarshal([]byte(arguments), &arguments) // some models quote the object, as OpenAI's API does
	r.call = Call{Name: cmp.Or(written.Name, written.ToolName), Arguments: asJSON(arguments)}
	return r.call.Name != "" && strings.HasPrefix(r.call.Arguments, "{")
}

func (r *reader) match(p pattern) bool {
	for _, part := range p {
		var ok bool
		switch part.text {
		case namePart:
			r.call.Name, ok = r.word(whiteSpace + "<>[]{}" + r.nameEnds())
		case idPart:
			_, ok = r.word(whiteSpace + `<["`)
		case argumentsPart:
			ok = r.arguments()
		case optionalPart:
			r.try(part.optional)
			ok = true
		default:
			ok = r.take(part.text)
		}
		if !ok {
			return false
		}
	}
	return true
}

func (r *reader) nameEnds() string {
	if r.object { // one with an escape is left to the reading of the whole object
		return `"\`
	}
	return r.Reserved
}

// try passes all of a pattern, or nothing.
func (r *reader) try(p pattern) bool {
	start := r.rest
	ok := r.match(p)
	if !ok {
		r.rest = start
	}
	return ok
}

// take passes text if it comes next, disregarding white space in both.
func (r *reader) take(text string) bool {
	rest := r.rest
	for _, b := range []byte(text) {
		if strings.IndexByte(whiteSpace, b) >= 0 {
			continue
		}
		if rest = trimLeft(rest); rest == "" || rest[0] != b {
			r.short = r.short || rest == ""
			return false
		}
		rest = rest[1:]
	}
	r.rest = rest
	return true
}

func (r *reader) peek(text string) bool {
	start := r.rest
	ok := r.take(text)
	r.rest = start
	return ok
}

// word passes the text before one of enders, less the white space around it, if there is any.
func (r *reader) word(enders string) (string, bool) {
	rest := trimLeft(r.rest)
	end := strings.IndexAny(rest, enders)
	if r.short = r.short || end < 0; end <= 0 {
		return "", false
	}
	r.rest = rest[end:]
	return strings.TrimRight(rest[:end], whiteSpace), true
}

// write adds to the JSON what no further text can change.
func (r *reader) write(text string) {
	if !r.short {
		r.json = append(r.json, text...)
	}
}

func (r *reader) arguments() (ok bool) {
	switch {
	case r.elements != nil:
		ok = r.readElements()
	case r.Notation == grammar.Python:
		ok = r.take("(") && r.list("{}", ")", func() bool { return r.bareKey("=)") && r.take("=") && r.member(0) })
	default:
		ok = r.peek("{") && r.value(0)
	}
	r.call.Arguments = string(r.json)
	return ok
}

func (r *reader) bareKey(enders string) bool {
	key, ok := r.word(enders)
	if ok {
		r.write(ordered.Encode(key))
	}
	return ok
}
