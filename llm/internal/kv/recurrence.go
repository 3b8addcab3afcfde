package kv

// A recurrence holds a sequence's slot of recurrent state.
//
// A step that ends at the end of a page leaves its slot as that page's checkpoint. The
// next step reads it and writes another slot, so nothing is copied. A step with drafts
// writes another slot too, so that it can be rolled back.
//
// Chunks of a prompt are cut to end at the branch points, where a later sequence is
// likely to diverge. Checkpoints there are kept, and so is the last one before each. Any
// other becomes the first to be evicted once the sequence has a newer one.
type recurrence struct {
	*sidePool       // nil if the model has no such layer, which makes every method do nothing
	from, to  int32 // they differ only during a step
	pageLocal bool  // see [Sizes]
	tentative bool  // the step may be rolled back
	prompt    int   // the number of tokens that the sequence began with
	branches  [2]int
	latest    int32 // the page of the newest checkpoint, unless that is at a branch point
}

// editedTail is how far before its end the next turn may rewrite a prompt: chat
// templates open a reply with a few tokens that they leave out of the history.
const editedTail = 16

func newRecurrence(p *Pool) recurrence {
	r := recurrence{from: none, to: none, latest: none, pageLocal: p.sizes.PageLocal}
	if p.sizes.Slots > 0 {
		r.sidePool = &p.slots
	}
	return r
}

func (r *recurrence) absent() bool { return r.sidePool == nil }

func (r *recurrence) resumesAt(page int32) bool {
	return r.absent() || r.pageLocal || r.blockOf[page] != none
}

// resume continues from the checkpoint of the prefix's last page. The first matched
// tokens of the prompt were in the KV cache, so an earlier sequence diverged there.
func (r *recurrence) resume(prefix []int32, matched, prompt int) {
	if r.absent() || r.pageLocal {
		return
	}
	r.prompt, r.branches = prompt, [2]int{matched, (prompt - editedTail) / PageSize * PageSize}
	if len(prefix) > 0 {
		r.from = r.blockOf[prefix[len(prefix)-1]]
		r.retain(r.from)
	}
}

func (r *recurrence) chunkEnd(computed, end int) int {
	if r.absent() {
		return end
	}
	if whole := end / PageSize * PageSize; end < r.prompt && whole > computed {
		end = whole
	}
	for _, branch := range r.branches {
		if computed < branch {
			end = min(end, branch)
		}
	}
	return end
}

func (r *recurrence) prepare(drafts bool) (from, to int32) {
	if r.tentative {
		return r.to, r.to
	}
	if !r.absent() && (drafts || r.from == none || r.attached(r.from)) {
		r.to, r.tentative = r.allocate(), drafts
	}
	return r.from, r.to
}

// rollBack discards a step that had drafts.
func (r *recurrence) rollBack() {
	r.release(r.to)
	r.to, r.tentative = r.from, false
}

// commit ends a step, after which the pages hold so many tokens.
func (r *recurrence) commit(pages []int32, computed int) {
	if r.absent() {
		return
	}
	if r.tentative = false; r.from != r.to {
		r.release(r.from)
		r.from = r.to
	}
	if r.pageLocal || computed%PageSize != 0 || r.blockOf[pages[computed/PageSize-1]] != none {
		return
	}
	page, previous := pages[computed/PageSize-1], r.latest
	r.attach(r.to, page)
	if r.latest = page; computed == r.branches[0] || computed == r.branches[1] {
		r.latest = none
	} else if previous != none && r.blockOf[previous] != none {
		r.evictFirst(r.blockOf[previous])
	}
}

func (r *recurrence) reset() {
	if r.absent() {
		return
	}
	if r.release(r.from); r.to != r.from {
		r.release(r.to)
	}
	r.from, r.to, r.latest, r.tentative = none, none, none, false
}
