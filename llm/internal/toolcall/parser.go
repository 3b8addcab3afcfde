package toolcall

import (
	"slices"
	"strings"
)

// A Delta is what more of a reply has become clear.
type Delta struct {
	Text, Reasoning string
	Calls           []Call
}

// Tags enclose the reasoning at the start of a reply. The zero value is a model without any.
type Tags struct{ Open, Close string }

// Options say what a reply may hold.
type Options struct {
	Tags
	// Thinking is set if the prompt has already opened the reasoning.
	Thinking bool
	// Format is nil if no tool is offered. Tools holds their names.
	Format *Format
	Tools  []string
}

// A Parser reads one reply. It drops the white space next to a marker, and gives
// back a call that is malformed or cut short as text, so that nothing is lost.
type Parser struct {
	Options
	reply strings.Builder // what is handed out are slices of this
	done  int             // how much of it has been
	final bool
	phase phase
	// atEdge is set from a marker, or the start, until some text is handed out.
	atEdge, afterMarker bool
	scanner             scanner
}

type phase int

const (
	beginning phase = iota
	reasoning
	answer
	call
	afterCall
)

const whiteSpace = " \t\r\n"

// NewParser returns a Parser at the start of a reply.
func NewParser(o Options) *Parser {
	p := &Parser{Options: o, atEdge: true}
	if o.Thinking {
		p.phase, p.afterMarker = reasoning, true
	}
	return p
}

// Parse takes the next text of the reply, which is valid UTF-8.
func (p *Parser) Parse(text string) (d Delta) {
	if p.Format == nil && p.Close == "" {
		return Delta{Text: text}
	}
	p.reply.WriteString(text)
	for p.step(&d) {
	}
	return d
}

// Finish takes the last text, and returns all that was held back.
func (p *Parser) Finish(text string) Delta {
	p.final = true
	return p.Parse(text)
}

func (p *Parser) pending() string { return p.reply.String()[p.done:] }

// enter passes n bytes that end with a marker, and begins a phase.
func (p *Parser) enter(next phase, n int) {
	p.phase, p.done, p.atEdge, p.afterMarker = next, p.done+n, true, true
}

// step reports whether it changed the phase, so that another step may get further.
func (p *Parser) step(d *Delta) bool {
	switch p.phase {
	case beginning:
		return p.optional(p.Open, reasoning)
	case afterCall:
		return p.optional(p.Format.closer, answer)
	case reasoning:
		if !p.until(p.Close, &d.Reasoning) {
			return false
		}
		p.enter(answer, len(p.pending())-len(trimLeft(p.pending()))+len(p.Close))
	case answer:
		if !p.untilCall(&d.Text) {
			return false
		}
		p.phase, p.scanner = call, scanner{}
	case call:
		return p.call(d)
	}
	return true
}

func trimLeft(s string) string { return strings.TrimLeft(s, whiteSpace) }

// optional enters next if marker comes now, and the answer if something else does.
func (p *Parser) optional(marker string, next phase) bool {
	rest := trimLeft(p.pending())
	switch after, found := strings.CutPrefix(rest, marker); {
	case marker != "" && found:
		p.enter(next, len(p.pending())-len(after))
	case marker != "" && strings.HasPrefix(marker, rest) && !p.final:
		return false
	default:
		p.phase = answer
	}
	return true
}

// until hands out the text before marker, less what may yet be the marker or the
// space before it, and reports whether the marker has come.
func (p *Parser) until(marker string, out *string) (found bool) {
	text := p.pending()
	if marker != "" {
		if text, _, found = strings.Cut(text, marker); !found && !p.final {
			n := min(len(marker)-1, len(text))
			for !strings.HasSuffix(text, marker[:n]) {
				n--
			}
			text = text[:len(text)-n]
		}
		if found || !p.final {
			text = strings.TrimRight(text, whiteSpace)
		}
	}
	p.emit(text, out)
	return found
}

func (p *Parser) emit(text string, out *string) {
	p.done += len(text)
	if p.atEdge && p.afterMarker {
		text = trimLeft(text)
	}
	*out += text
	p.atEdge = p.atEdge && text == ""
}

// untilCall hands out the answer's text, and reports whether a call begins.
func (p *Parser) untilCall(out *string) bool {
	if p.Format == nil {
		return p.until("", out)
	}
	if rest := trimLeft(p.pending()); p.Format.opener == "" && p.atEdge {
		if rest == "" && !p.final || strings.HasPrefix(rest, "{") {
			return rest != ""
		}
	}
	return p.until(p.Format.opener, out)
}

// call waits for the end of the JSON value of the call that is pending.
func (p *Parser) call(d *Delta) bool {
	f, text := p.Format, p.pending()
	header, value, separated := "", trimLeft(text)[len(f.opener):], true
	if f.separator != "" {
		header, value, separated = strings.Cut(value, f.separator)
	}
	value = trimLeft(value)
	end := len(text)
	var calls []Call
	if n, ended := p.scanner.scan(value); separated && ended {
		if end -= len(value) - n; n > 0 {
			calls = f.decode(header, value[:n])
		}
	} else if !p.final {
		return false
	}
	// Without an opener, only the name tells a call from an answer in JSON.
	if f.opener == "" && slices.ContainsFunc(calls, func(c Call) bool { return !slices.Contains(p.Tools, c.Name) }) {
		calls = nil
	}
	if calls == nil {
		p.emit(text[:end], &d.Text)
		p.phase = answer
		return true
	}
	d.Calls = append(d.Calls, calls...)
	p.enter(afterCall, end)
	return true
}

// A scanner finds the end of a JSON object or array that arrives in parts.
type scanner struct {
	offset, depth     int
	inString, escaped bool
}

// scan continues through value. If it is neither an object nor an array, it ends at 0.
func (s *scanner) scan(value string) (end int, ended bool) {
	for ; s.offset < len(value); s.offset++ {
		switch b := value[s.offset]; {
		case s.inString:
			s.inString, s.escaped = b != '"' || s.escaped, b == '\\' && !s.escaped
		case b == '{' || b == '[':
			s.depth++
		case s.depth == 0:
			return 0, true
		case b == '"':
			s.inString = true
		case b == '}' || b == ']':
			if s.depth--; s.depth == 0 {
				return s.offset + 1, true
			}
		}
	}
	return 0, false
}
