package tokenizer

import (
	"slices"
	"unicode/utf8"
)

// stepsPerCheck is how many pairs of a long word are tried between looks at the context.
const stepsPerCheck = 1 << 12

// A merger repeatedly joins the best pair of neighbouring symbols in a word,
// the leftmost of equals. SentencePiece and BPE differ only in which is best.
type merger struct {
	symbols []symbol // indexed by the offset in the word at which each begins
	queue   []pair   // a binary min-heap
}

type symbol struct {
	id       int32
	previous int32 // where the symbol before begins, or -1
	end      int32 // 0 once absorbed
}

// A pair is a proposal to join two symbols. It goes stale when either changes,
// which shows as another end.
type pair struct {
	order   uint64 // rank, then the left symbol's offset
	end, id int32
}

// A pairing says which token two neighbours form, or None. Low ranks join first.
type pairing interface {
	join(left, right int32, text string) (id int32, rank uint32)
}

// splitBytes makes a symbol of each byte of word.
func (m *merger) splitBytes(word string, bytes *[256]int32) {
	m.symbols = slices.Grow(m.symbols[:0], len(word))[:len(word)]
	for i := range int32(len(word)) {
		m.symbols[i] = symbol{bytes[word[i]], i - 1, i + 1}
	}
}

// splitRunes makes a symbol of each character of word.
func (m *merger) splitRunes(word string, v *vocabulary) {
	m.symbols = slices.Grow(m.symbols[:0], len(word))[:len(word)]
	for i, previous := 0, -1; i < len(word); {
		_, size := utf8.DecodeRuneInString(word[i:])
		m.symbols[i] = symbol{v.lookup(word[i : i+size]), int32(previous), int32(i + size)}
		previous, i = i, i+size
	}
}

// merge joins the symbols of word as far as they go and appends their ids. A
// symbol that is no token is spelt in bytes, less any that the vocabulary lacks.
func (e *encoder) merge(word string, p pairing, bytes *[256]int32) {
	symbols, size := e.symbols, int32(len(word))
	propose := func(left int32) {
		if left < 0 || symbols[left].end == size {
			return
		}
		right := symbols[symbols[left].end]
		if id, rank := p.join(symbols[left].id, right.id, word[left:right.end]); id != None {
			e.push(pair{uint64(rank)<<32 | uint64(left), right.end, id})
		}
	}
	for i := int32(0); i < size; i = symbols[i].end {
		propose(i)
	}
	for step := 0; len(e.queue) > 0; step++ {
		if step%stepsPerCheck == 0 && e.ctx.Err() != nil {
			e.queue = e.queue[:0]
			return
		}
		best := e.pop()
		left := int32(best.order)
		right := symbols[left].end
		if right == 0 || right == size || symbols[right].end != best.end {
			continue
		}
		symbols[left].id, symbols[left].end, symbols[right].end = best.id, best.end, 0
		if best.end < size {
			symbols[best.end].previous = left
		}
		propose(symbols[left].previous)
		propose(left)
	}
	for i := int32(0); i < size; i = symbols[i].end {
		if symbols[i].id != None {
			e.ids = append(e.ids, symbols[i].id)
			continue
		}
		for _, b := range []byte(word[i:symbols[i].end]) {
			if bytes[b] != None {
				e.ids = append(e.ids, bytes[b])
			}
		}
	}
}

// push and pop stand in for container/heap, which would allocate for each pair.
func (m *merger) push(p pair) {
	m.queue = append(m.queue, p)
	q, i := m.queue, len(m.queue)-1
	for ; i > 0 && q[(i-1)/2].order > p.order; i = (i - 1) / 2 {
		q[i] = q[(i-1)/2]
	}
	q[i] = p
}

func (m *merger) pop() pair {
	q, n := m.queue, len(m.queue)-1
	top, last, i := q[0], q[n], 0
	for child := 1; child < n; child = 2*i + 1 {
		if child+1 < n && q[child+1].order < q[child].order {
			child++
		}
		if last.order <= q[child].order {
			break
		}
		q[i], i = q[child], child
	}
	q[i] = last
	m.queue = q[:n]
	return top
}
