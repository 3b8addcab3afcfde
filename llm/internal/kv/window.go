package kv

// A window holds a sequence's pages in the layers that see only the latest positions.
type window struct {
	*annex
	size  int // 0 if the model has no such layer, which makes every method do nothing
	table []int32
	left  int // the leading entries, which are none
}

// firstPage returns the index of the first page that the token at a position sees.
func (w *window) firstPage(position int) int { return max(position+1-w.size, 0) / PageSize }

// begin holds what the token after the given pages sees.
func (w *window) begin(pages []int32) {
	if w.size == 0 {
		return
	}
	w.left = w.firstPage(len(pages) * PageSize)
	for i, page := range pages {
		unit := int32(none)
		if i >= w.left {
			unit = w.unitOf[page]
			w.hold(unit)
		}
		w.table = append(w.table, unit)
	}
}

func (w *window) reach(tokens int) {
	for w.size > 0 && len(w.table) < PagesFor(tokens) {
		w.table = append(w.table, w.claim())
	}
}

// share caches entry i under a page's name, or trades it for the copy that is there.
func (w *window) share(i int, page int32) {
	switch {
	case w.size == 0:
	case w.unitOf[page] == none:
		w.attach(w.table[i], page)
	default:
		w.hold(w.unitOf[page])
		w.release(w.table[i])
		w.table[i] = w.unitOf[page]
	}
}

// leave gives up the entries before i.
func (w *window) leave(i int) {
	for ; w.left < min(i, len(w.table)); w.left++ {
		w.release(w.table[w.left])
		w.table[w.left] = none
	}
}

func (w *window) end() {
	w.leave(len(w.table))
	w.table, w.left = w.table[:0], 0
}
