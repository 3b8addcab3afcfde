package kv

// A recurrence holds a sequence's slot of recurrent state.
//
// A step that ends with a page leaves its slot as that page's checkpoint, and the next
// step goes on into another, so nothing is copied. Steps are made to end at the marks,
// which are where a later sequence is likely to branch off. Of the other checkpoints,
// only the last before a mark and the newest are worth keeping.
type recurrence struct {
	*annex         // nil if the model has no such layer, which makes every method do nothing
	from, to int32 // they differ only during a step
	known    int   // the tokens that the sequence began with
	marks    [2]int
	passing  int32 // the page of the newest checkpoint, unless that is at a mark
}

// editedTail is how far before its end the next turn may rewrite a prompt: chat
// templates open a reply with a few tokens that they leave out of the history.
const editedTail = 16

func newRecurrence(p *Pool) recurrence {
	r := recurrence{from: none, to: none, passing: none}
	if p.sizes.Slots > 0 {
		r.annex = &p.slots
	}
	return r
}

func (r *recurrence) resumesAt(page int32) bool { return r.annex == nil || r.unitOf[page] != none }

// begin resumes after the given pages. Another sequence shared the first matched of
// the known tokens, so a third may too.
func (r *recurrence) begin(pages []int32, matched, known int) {
	if r.annex == nil {
		return
	}
	r.known, r.marks = known, [2]int{matched, (known - editedTail) / PageSize * PageSize}
	if len(pages) > 0 {
		r.from = r.unitOf[pages[len(pages)-1]]
		r.hold(r.from)
	}
}

func (r *recurrence) stop(computed, end int) int {
	if r.annex == nil {
		return end
	}
	if whole := end / PageSize * PageSize; end < r.known && whole > computed {
		end = whole
	}
	for _, mark := range r.marks {
		if computed < mark {
			end = min(end, mark)
		}
	}
	return end
}

func (r *recurrence) step() (from, to int32) {
	if r.annex != nil && (r.from == none || r.attached(r.from)) {
		r.to = r.claim()
	}
	return r.from, r.to
}

// share ends a step, after which the pages hold so many tokens.
func (r *recurrence) share(pages []int32, computed int) {
	if r.annex == nil {
		return
	}
	if r.from != r.to {
		r.release(r.from)
		r.from = r.to
	}
	if computed%PageSize != 0 || r.unitOf[pages[computed/PageSize-1]] != none {
		return
	}
	page, superseded := pages[computed/PageSize-1], r.passing
	r.attach(r.to, page)
	if r.passing = page; computed == r.marks[0] || computed == r.marks[1] {
		r.passing = none
	} else if superseded != none && r.unitOf[superseded] != none {
		r.devalue(r.unitOf[superseded])
	}
}

func (r *recurrence) end() {
	if r.annex == nil {
		return
	}
	if r.release(r.from); r.to != r.from {
		r.release(r.to)
	}
	r.from, r.to, r.passing = none, none, none
}
