package toolcall

import "strings"

// A Delta is what more of a reply has become clear.
type Delta struct {
	Text, Reasoning string
	// Parts are the calls as they are written. Those with one ID have the next
	// bytes of its arguments, and they stop early if it is cut short or malformed.
	Parts []Call
	Calls []Call // that have ended well
	Done  bool   // the one call that is allowed has ended
}

// Tags enclose the reasoning at the start of a reply. The zero value is a model without any.
type Tags struct {
	Open, Close string
	// Before and After enclose the answer, for the few models that mark it too.
	Before, After string
}

// Options say what a reply may hold.
type Options struct {
	Tags
	// Thinking is set if the prompt has already opened the reasoning, and Thought if it has closed it.
	Thinking, Thought bool
	// Continued is set if the prompt ends within a text: the reasoning if Thinking, or else the answer.
	Continued bool
	// MustCall is set if the reply can only be a call, and OneCall if it ends with its first.
	MustCall, OneCall bool
	// Format is that of calls. Unless it is Harmony, it matters only if there are Tools.
	Format *Format
	// Tools holds the schema of each tool's arguments, by its name.
	Tools map[string][]byte
}

// A Parser reads one reply. It drops the white space next to a marker, and gives
// back a malformed call as text, so that nothing is lost.
type Parser struct {
	Options
	reply strings.Builder // what is handed out are slices of this
	done  int             // how much of it has been
	// final is set once the reply has ended, and cut if that was not the model's doing.
	final, cut bool
	phase      phase
	// atEdge is set from a marker, or the start, until some text is handed out.
	atEdge, afterMarker bool

	// open is what Parts have held of the pending call, which was last read when it had readAt bytes.
	open   Call
	readAt int
	listed bool // it follows another, without an opener

	// Harmony's current recipient, and the kinds of message that there have been.
	recipient string
	entered   [afterCall]bool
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
	p := &Parser{Options: o, atEdge: !o.Continued}
	if o.Thinking {
		p.phase, p.afterMarker = reasoning, true
	} else if o.Continued {
		p.phase = answer
	}
	return p
}

// Parse takes the next text of the reply, which is valid UTF-8.
func (p *Parser) Parse(text string) (d Delta) {
	if len(p.Tools) == 0 && p.Close == "" && p.Format != Harmony {
		return Delta{Text: text}
	}
	// White space settles nothing that is held back, and a long run is not scanned again.
	waiting := p.pending() != "" && trimLeft(text) == "" && !p.final
	p.reply.WriteString(text)
	for !waiting && !d.Done && p.step(&d) {
	}
	if p.MustCall && p.cut {
		d.Text = "" // the start of an opener
	}
	return d
}

// Finish takes the last text, and returns all that was held back.
func (p *Parser) Finish(text string) Delta {
	p.final = true
	return p.Parse(text)
}

// Cut is Finish for a reply that a limit ended. A call that it interrupts is not text.
func (p *Parser) Cut(text string) Delta {
	p.cut = true
	return p.Finish(text)
}

func (p *Parser) pending() string { return p.reply.String()[p.done:] }

// enter passes n bytes that end with a marker, and begins a phase.
func (p *Parser) enter(next phase, n int) {
	p.phase, p.done, p.atEdge, p.afterMarker, p.readAt = next, p.done+n, true, true, 0
}

// step reports whether it changed the phase, so that another step may get further.
func (p *Parser) step(d *Delta) bool {
	if p.Format == Harmony {
		return p.harmonyStep(d)
	}
	switch p.phase {
	case beginning:
		return p.optional(p.Open, reasoning, answer)
	case afterCall:
		return p.afterCall()
	case reasoning:
		return p.through(p.Close, &d.Reasoning, answer)
	case answer:
		return p.answer(&d.Text)
	}
	return p.call(d)
}

func trimLeft(s string) string { return strings.TrimLeft(s, whiteSpace) }

// optional enters next if marker comes now, and turns to otherwise if something else does.
func (p *Parser) optional(marker string, next, otherwise phase) bool {
	rest := trimLeft(p.pending())
	switch after, found := strings.CutPrefix(rest, marker); {
	case marker != "" && found:
		p.enter(next, len(p.pending())-len(after))
	case marker != "" && strings.HasPrefix(marker, rest) && !p.final:
		return false
	default:
		p.phase = otherwise
	}
	return true
}

// through hands out the text before marker, and enters next once that has come.
func (p *Parser) through(marker string, out *string, next phase) bool {
	if p.until(out, marker) == "" {
		return false
	}
	p.pass(marker, next)
	return true
}

// pass enters next after the marker that is pending.
func (p *Parser) pass(marker string, next phase) {
	p.enter(next, len(p.pending())-len(trimLeft(p.pending()))+len(marker))
}

// until hands out the text before the first of the markers, less what may yet be
// one or the space before it, and returns the marker once it has come.
func (p *Parser) until(out *string, markers ...string) (found string) {
	text := p.pending()
	end, awaited := len(text), false
	for _, marker := range markers {
		if marker == "" {
			continue
		}
		awaited = !p.final
		if i := strings.Index(text[:min(len(text), end+len(marker)-1)], marker); i >= 0 {
			end, found = i, marker
		} else if awaited {
			n := min(len(marker)-1, len(text))
			for !strings.HasSuffix(text, marker[:n]) {
				n--
			}
			end = min(end, len(text)-n)
		}
	}
	if text = text[:end]; awaited || found != "" {
		text = strings.TrimRight(text, whiteSpace)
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

// answer hands out the answer's text, and reports whether a marker has come.
func (p *Parser) answer(out *string) bool {
	var opener string
	if len(p.Tools) > 0 {
		opener = p.Format.opener
		if rest := trimLeft(p.pending()); opener == "" && p.atEdge && (rest == "" && !p.final || strings.HasPrefix(rest, "{")) {
			if rest != "" {
				p.phase, p.listed = call, false
			}
			return rest != ""
		}
	}
	switch found := p.until(out, opener, p.Before, p.After); found {
	case "":
		return false
	case opener:
		p.phase, p.listed = call, false
	default:
		p.pass(found, answer)
	}
	return true
}
