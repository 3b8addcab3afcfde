package toolcall

import "strings"

// call reads the call that is pending, and reports whether it has ended.
func (p *Parser) call(d *Delta) bool {
	if !p.readingIsDue() {
		return false
	}
	f, text := p.Format, p.pending()
	r := reader{Format: f, tools: p.Tools, rest: text, call: Call{Name: p.recipient}}
	if p.listed {
		r.try(f.separator)
		r.take(",")
	} else {
		r.rest = trimLeft(text)[len(f.opener):]
		if r.try(f.open); f.object {
			r.take("[")
		}
	}
	ok := r.readCall()
	// Without an opener, only the name tells a call from an answer in JSON.
	bare := f.opener == "" && f != Harmony
	if _, offered := p.Tools[r.call.Name]; bare && !offered {
		ok, r.call = false, Call{}
	}
	end := len(text) - len(r.rest)
	if ok {
		p.deliver(d, r.call, end)
		return true
	}
	if r.short {
		if p.preview(d, r.call); !p.final || p.cut && (!bare || p.open.Name != "") {
			return false
		}
		end = len(text)
	}
	p.emit(text[:end], &d.Text)
	p.phase, p.open, p.readAt = answer, Call{}, 0
	return true
}

// afterCall passes what closes the calls, or finds that another follows.
func (p *Parser) afterCall() bool {
	f := p.Format
	r := reader{Format: f, rest: p.pending()}
	if p.listed = f.next != nil && r.try(f.next); p.listed {
		p.phase = call
		return true
	}
	if !r.try(f.close) && f.object && r.take("]") {
		r.try(f.close)
	}
	if r.short && (!p.final || p.cut) {
		return false
	}
	p.enter(answer, len(p.pending())-len(r.rest))
	return true
}

// readingIsDue reports whether what is pending has grown enough to be read again from
// its start. Waiting for a fixed share of growth keeps the total work linear.
func (p *Parser) readingIsDue() bool {
	const share = 128
	due := p.final || len(p.pending())-p.readAt > p.readAt/share
	if due {
		p.readAt = len(p.pending())
	}
	return due
}

// preview hands out what is new in the arguments of the pending call.
func (p *Parser) preview(d *Delta, c Call) {
	if c.Arguments == "" {
		return
	}
	if p.open.Name == "" {
		p.open = Call{ID: newID(), Name: c.Name}
	}
	if part, ok := strings.CutPrefix(c.Arguments, p.open.Arguments); ok && part != "" && c.Name == p.open.Name {
		d.Parts, p.open.Arguments = append(d.Parts, Call{p.open.ID, c.Name, part}), c.Arguments
	}
}

// deliver hands out the call in the next n bytes.
func (p *Parser) deliver(d *Delta, c Call, n int) {
	if c.Name != p.open.Name || !strings.HasPrefix(c.Arguments, p.open.Arguments) {
		p.open = Call{}
	}
	p.preview(d, c)
	d.Calls, d.Done, p.open = append(d.Calls, p.open), p.OneCall, Call{}
	p.enter(afterCall, n)
}
