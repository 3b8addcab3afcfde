package toolcall

import "strings"

// call reads the body of the call that is pending, and reports whether it has ended.
func (p *Parser) call(d *Delta) bool {
	f, text := p.Format, p.pending()
	body := trimLeft(text)[len(f.opener):]
	n, ended := f.scan(&p.scanner, body)
	if !ended {
		if n = len(body); p.previewIsDue(body) {
			name, arguments := f.preview(body, p.Tools)
			p.preview(d, name, arguments)
		}
		if !p.final {
			return false
		}
	}
	end := len(text) - len(body) + n
	calls := f.decode(body[:n], p.Tools)
	// Without an opener, what has not named a tool may be an answer in JSON.
	if calls == nil && !ended && p.cut && (f.opener != "" || p.open.Name != "") {
		return false
	}
	if !p.deliver(d, calls, end) {
		p.emit(text[:end], &d.Text)
		p.phase = answer
	}
	return true
}

// previewIsDue reports whether a body has grown enough to be read again from its
// start. Waiting for a fixed share of growth keeps the total work linear.
func (p *Parser) previewIsDue(body string) bool {
	const share = 128
	due := p.final || len(body)-p.previewedAt > p.previewedAt/share
	if due {
		p.previewedAt = len(body)
	}
	return due
}

// preview hands out what is new in the arguments of the pending call.
func (p *Parser) preview(d *Delta, name, arguments string) {
	if p.open.Name == "" && name != "" {
		p.open = Call{ID: newID(), Name: name}
	}
	if part, ok := strings.CutPrefix(arguments, p.open.Arguments); ok && part != "" && name != "" && name == p.open.Name {
		d.Parts, p.open.Arguments = append(d.Parts, Call{p.open.ID, name, part}), arguments
	}
}

// deliver hands out the calls in the next n bytes, and reports whether there are any.
func (p *Parser) deliver(d *Delta, calls []Call, n int) bool {
	open := p.open
	if p.open, p.previewedAt = (Call{}), 0; calls == nil {
		return false
	}
	if d.Done = p.OneCall; d.Done {
		calls = calls[:1]
	}
	for i, c := range calls {
		part := c
		if rest, ok := strings.CutPrefix(c.Arguments, open.Arguments); i == 0 && ok && c.Name == open.Name {
			c.ID, part.ID, part.Arguments = open.ID, open.ID, rest
		}
		if d.Calls = append(d.Calls, c); part.Arguments != "" {
			d.Parts = append(d.Parts, part)
		}
	}
	p.enter(afterCall, n)
	return true
}
