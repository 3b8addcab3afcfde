// Package toolcall takes a model's reply apart as it streams: into reasoning,
// the answer's text, and calls of tools. It also gives the grammar of a reply.
//
// A format of calls is described once, in formats.go. Reading a call, writing
// one, its grammar, and recognizing the format in a prompt all follow from that.
package toolcall

import (
	"cmp"
	"crypto/rand"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle/heddle/llm/internal/grammar"
)

// A Call is the model's request to run a tool.
type Call struct {
	ID, Name  string
	Arguments string // a JSON object
}

// IDLength is the length of a call's id, in letters and digits. Mistral's
// templates refuse any other.
const IDLength = 9

func newID() string { return rand.Text()[:IDLength] }

// IDs says which ids a format's templates need for the calls of a history.
type IDs int

const (
	AnyIDs   IDs = iota
	ShortIDs     // of IDLength letters and digits
	NamedIDs     // as NamedID gives them
)

// NamedID returns the id of a history's nth call, for a template that writes the id in place of the name.
func NamedID(name string, n int) string { return "functions." + name + ":" + strconv.Itoa(n) }

// A description says how a family of models writes its calls:
//
//	opener open call [separator call]... close
//
// All but the opener are patterns, in which $name, $id and $arguments stand for
// those of a call, and $(...) may be left out. The grammar holds a model to
// their white space, but reading disregards it.
type description struct {
	opener, open, call, close string
	// Without a separator, each call has an opener of its own.
	separator string

	// The arguments are JSON, unless one of these is set.
	notation *grammar.Notation
	elements *grammar.Elements
	// object is set if a call is a JSON object, so that its members may come in another order.
	object bool

	ids    IDs
	silent bool
	// hint is a text in the source of those templates of the format that do not write calls.
	hint string
}

// adjacent is the separator of calls that have nothing between them.
const adjacent = "$()"

// A Format is how a family of models writes calls.
type Format struct {
	// Markers are the parts of a reply in which a vocabulary may have control tokens.
	Markers []string
	// Notation is that of a call's arguments.
	Notation *grammar.Notation
	IDs      IDs
	// Silent is set if a message with calls can have reasoning, but no text.
	Silent bool
	// Reserved holds the characters that would end a tool's name, besides white space and brackets.
	Reserved string

	opener, hint                 string
	open, call, separator, close pattern
	// next is how another call begins, if it has no opener of its own.
	next     pattern
	elements *grammar.Elements
	object   bool
}

// A pattern is a description's, in parts.
type pattern []part

// A part is a placeholder, an optional pattern, or else text.
type part struct {
	text     string
	optional pattern
}

const namePart, idPart, argumentsPart, optionalPart = "$name", "$id", "$arguments", "$("

var partSyntax = regexp.MustCompile(`\$name|\$id|\$arguments|\$\(([^)]*)\)|[^$]+`)

func (f *Format) pattern(text string) (parts pattern) {
	for _, match := range partSyntax.FindAllStringSubmatch(text, -1) {
		p := part{text: match[0]}
		if strings.HasPrefix(p.text, optionalPart) {
			p = part{optionalPart, f.pattern(match[1])}
		} else if p.text[0] != '$' {
			f.Markers = append(f.Markers, p.text)
		}
		parts = append(parts, p)
	}
	return parts
}

func compile(d description) *Format {
	f := &Format{
		Markers: []string{d.opener}, Notation: cmp.Or(d.notation, grammar.JSON), IDs: d.ids, Silent: d.silent,
		opener: d.opener, hint: d.hint, elements: d.elements, object: d.object,
	}
	f.open, f.call, f.separator, f.close = f.pattern(d.open), f.pattern(d.call), f.pattern(d.separator), f.pattern(d.close)
	start, _, _ := strings.Cut(d.call, "$")
	switch {
	case d.object: // models list calls even where they were not taught to
		f.next = pattern{{text: ",{"}}
	case d.separator != "":
		f.next = f.pattern(d.separator + start)
	}
	switch _, after, _ := strings.Cut(d.call, namePart); {
	case f.Notation == grammar.Python:
		f.Reserved = "("
	case strings.IndexAny(after, `":`) == 0 && !d.object:
		f.Reserved = after[:1]
	}
	if e := d.elements; e != nil {
		f.Notation, f.Markers = e.Notation(), append(f.Markers, e.KeyOpen, e.KeyClose, e.String, e.Close)
	} else if f.Notation == grammar.Gemma {
		f.Markers = append(f.Markers, grammar.GemmaQuote)
	}
	return f
}

// Probe is the call by which [Recognize] knows a format.
var Probe = Call{Name: "probe", Arguments: `{"a":"` + probeValue + `"}`}

const probeValue = "argument of the probe"

// Recognize returns the format in which a prompt holds [Probe], or nil.
func Recognize(prompt string) *Format {
	const reach = 512 // from the argument to either end of the call
	at := strings.LastIndex(prompt, probeValue)
	if at < 0 {
		return nil
	}
	prompt = prompt[max(0, at-reach):min(len(prompt), at+reach)]
	if harmonyProbe.MatchString(prompt) {
		return Harmony
	}
	for _, f := range formats {
		for i := range prompt {
			if body, ok := strings.CutPrefix(prompt[i:], f.opener); ok {
				if r := (reader{Format: f, rest: body}); r.match(f.open) && r.match(f.call) && r.call == Probe {
					return f
				}
			}
		}
	}
	return nil
}

// Hinted returns the format of a template that does not write calls, if its source tells, or nil.
func Hinted(source string) *Format {
	if i := slices.IndexFunc(formats, func(f *Format) bool { return f.hint != "" && strings.Contains(source, f.hint) }); i >= 0 {
		return formats[i]
	}
	return nil
}

// Write gives out calls, whose arguments are already in the format's notation, in pieces.
// A piece is either the format's own text, or a name, an id or arguments.
func (f *Format) Write(calls []Call, out func(piece string, own bool)) {
	for i, c := range calls {
		before, after := f.separator, pattern(nil)
		if i > 0 && f.separator == nil {
			out("\n", true)
		}
		if i == 0 || f.separator == nil {
			before = append(pattern{{text: f.opener}}, f.open...)
		}
		if i == len(calls)-1 || f.separator == nil {
			after = f.close
		}
		for _, p := range slices.Concat(before, f.call, after) {
			if value, ok := map[string]string{namePart: c.Name, idPart: c.ID, argumentsPart: c.Arguments}[p.text]; ok {
				out(value, false)
			} else if p.text != optionalPart {
				out(p.text, true)
			}
		}
	}
}
