package kv

// A window holds a sequence's pages in the sliding-window layers.
type window struct {
	*sidePool
	size  int // 0 if the model has no such layer, which makes every method do nothing
	table []int32
	first int // the entries of table before this one are released
}

// firstPage returns the index of the first page that the token at a position sees.
func (w *window) firstPage(position int) int { return max(position+1-w.size, 0) / PageSize }

// resume retains the cached pages that the token after the given prefix sees.
func (w *window) resume(prefix []int32) {
	if w.size == 0 {
		return
	}
	w.first = w.firstPage(len(prefix) * PageSize)
	for i, page := range prefix {
		block := int32(none)
		if i >= w.first {
			block = w.blockOf[page]
			w.retain(block)
		}
		w.table = append(w.table, block)
	}
}

// resize allocates or releases pages at the end, to hold so many tokens.
func (w *window) resize(tokens int) {
	for w.size > 0 && len(w.table) < PagesFor(tokens) {
		w.table = append(w.table, w.allocate())
	}
	for last := len(w.table) - 1; last >= PagesFor(tokens); last-- {
		w.release(w.table[last])
		w.table = w.table[:last]
	}
}

// register caches entry i under a page's key, or swaps it for the copy that is there.
func (w *window) register(i int, page int32) {
	switch {
	case w.size == 0:
	case w.blockOf[page] == none:
		w.attach(w.table[i], page)
	default:
		w.retain(w.blockOf[page])
		w.release(w.table[i])
		w.table[i] = w.blockOf[page]
	}
}

// slide releases the entries before i.
func (w *window) slide(i int) {
	for ; w.first < min(i, len(w.table)); w.first++ {
		w.release(w.table[w.first])
		w.table[w.first] = none
	}
}

func (w *window) reset() {
	w.slide(len(w.table))
	w.table, w.first = w.table[:0], 0
}
