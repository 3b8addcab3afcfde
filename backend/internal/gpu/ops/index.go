package ops

import (
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

const pendingBytes = 8

// picking describes a gather or a scatter, whose second operand holds the indices.
func (l lowering) picking(table, entries *op.Value, axis int) pickParams {
	return pickParams{
		Table: launch.Address(l, table), Entries: launch.Address(l, entries), Picks: l.in(1),
		EntryElements: l.elements(entries).Count, PickCount: l.elements(l.In[1]).Count, Size: l.axis(table, axis).Count,
		Inner: NewDivisor(table.Shape[axis+1:].Elements()), Fault: l.indexFault(),
	}
}

func (l lowering) pickingElements(table, entries *op.Value, axis int) pickParams {
	p := l.picking(table, entries, axis)
	p.PickCount, p.EachElement = l.axis(entries, axis).Count, 1
	return p
}

func (l lowering) moveEntries(kernel string, entries *op.Value, p pickParams) {
	elements := l.elements(entries).bound
	items := elements
	if inner := int(p.Inner.Value); inner%vectorWords == 0 && p.EachElement == 0 {
		kernel, items, p.Inner = kernel+"_by_4", items/vectorWords, NewDivisor(inner/vectorWords)
		p.EntryElements.Factor /= vectorWords
	}
	k := spreading(l, "index", kernel, items, p)
	k.Bytes = 2 * int64(elements) * wordBytes
	l.Launch(k)
}

// Winners adds the launches that find, for each index below size that is among the picks, the last
// pick of it. It returns a u64 for each index.
func Winners(b launch.Builder, picks *op.Value, size launch.Count, bound int) launch.Pointer {
	const loneBlockPicks = 4 * maxThreads
	l := lowering{Builder: b}
	count := l.elements(picks)
	p := pickParams{Picks: launch.Address(l, picks), PickCount: count.Count, Size: size, Pending: l.Scratch(bound * pendingBytes)}
	blocks := max(launch.Blocks(count.bound, loneBlockPicks), 1)
	if blocks > 1 {
		l.Launch(looping(l, "index", "clear_winners", blocks, maxThreads, p))
	}
	l.Launch(looping(l, "index", "find_winners", blocks, l.threadsFor(count.bound), p))
	return p.Pending
}

// scatter puts the entries into a result that already holds everything else.
func (l lowering) scatter(axis int) {
	p := l.picking(l.Out[0], l.In[2], axis)
	p.Pending = Winners(l, l.In[1], p.Size, l.Out[0].Shape[axis])
	l.moveEntries("scatter", l.In[2], p)
}

func (l lowering) scatterElements(o op.ScatterElements) {
	// A product is retried until no other thread comes between, so many threads could take very long.
	const productThreads = 8 * blockThreads

	l.copyAll(l.In[0])
	p, elements := l.pickingElements(l.Out[0], l.In[2], o.Axis), l.elements(l.In[2]).bound
	p.Pending, p.Combine, p.Integer = l.Scratch(l.elements(l.Out[0]).bound*pendingBytes), int32(o.Func), launch.Flag(l.Out[0].Type == tensor.I32)
	threads := elements
	if o.Func == op.Mul {
		threads = min(threads, productThreads)
	}
	l.Launch(spreading(l, "index", "open_elements", elements, p))
	l.launchMain(spreading(l, "index", "combine_elements", threads, p))
	l.Launch(spreading(l, "index", "close_elements", elements, p))
}

func (l lowering) store(o op.Store) {
	if o.Rows {
		l.scatter(0)
	} else {
		l.copyAll(l.In[1])
	}
}
