package ops

import (
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/internal/op"
)

// picks are the indices of a Gather or a Scatter along an axis of an operand.
type picks struct {
	value, operand *op.Value
	axis           int
	all            []int32

	// The run's.
	indices            []int32
	outer, size, inner int
}

func (b builder) picks(axis int) *picks {
	_, _, inner := op.Around(b.In[0].Shape, axis)
	return &picks{value: b.In[1], operand: b.In[0], axis: axis, all: b.ints(b.In[1]), inner: inner}
}

// begin checks the indices before anything is written.
func (p *picks) begin(counts []int) {
	p.indices = p.all[:p.value.Elements(counts)]
	p.outer, p.size, _ = p.operand.Around(p.axis, counts)
	if size := uint(p.size); p.outer > 0 {
		for _, i := range p.indices {
			if uint(i) >= size {
				step.Index(i, p.size)
			}
		}
	}
}

func (b builder) gather(o op.Gather) {
	table, out, p := b.floats(b.In[0]), b.floats(b.Out[0]), b.picks(o.Axis)
	entries := func(counts []int) int {
		p.begin(counts)
		return p.outer * len(p.indices)
	}
	b.eachRange(entries, p.inner, func(_, lo, hi int) {
		for layer, j := lo/len(p.indices), lo%len(p.indices); lo < hi; layer, j = layer+1, 0 {
			own, entries := p.indices[j:min(j+hi-lo, len(p.indices))], rowOf(table, layer, p.size*p.inner)
			if p.inner == 1 {
				b.k.Pick(out[lo:lo+len(own)], entries, own)
			}
			for i := 0; i < len(own) && p.inner > 1; i++ {
				copy(rowOf(out, lo+i, p.inner), rowOf(entries, int(own[i]), p.inner))
			}
			lo += len(own)
		}
	})
}

func (b builder) scatter(o op.Scatter) {
	b.copy(b.Out[0], b.In[0])
	b.overwrite(o.Axis)
}

func (b builder) store(o op.Store) {
	if o.Rows {
		b.overwrite(0)
	} else {
		b.copy(b.Out[0], b.In[1])
	}
}

// overwrite adds the step that scatters entries into the result. Workers divide
// the columns and not the indices, so that the later of two equal ones wins.
func (b builder) overwrite(axis int) {
	entries, out, p := b.floats(b.In[2]), b.floats(b.Out[0]), b.picks(axis)
	width := min(p.inner, max(lineWidth, itemElements/b.In[1].Shape[0]))
	parts := step.Ceil(p.inner, width)
	units := func(counts []int) int {
		p.begin(counts)
		return p.outer * parts
	}
	b.eachRow(units, width*b.In[1].Shape[0], func(_, unit int) {
		layer, columns := unit/parts, part(unit%parts, p.inner, width)
		if p.inner == 1 {
			dst, from := rowOf(out, layer, p.size), rowOf(entries, layer, len(p.indices))
			for j, index := range p.indices {
				dst[index] = from[j]
			}
			return
		}
		for j, index := range p.indices {
			copy(rowOf(out, layer*p.size+int(index), p.inner)[columns.lo:columns.hi],
				rowOf(entries, layer*len(p.indices)+j, p.inner)[columns.lo:])
		}
	})
}

func (b builder) gatherElements(o op.GatherElements) {
	table, out, p := b.floats(b.In[0]), b.floats(b.Out[0]), b.picks(o.Axis)
	var layerSize int
	elements := func(counts []int) int {
		p.begin(counts)
		layerSize = b.In[1].Size(o.Axis, counts) * p.inner
		return len(p.indices)
	}
	b.eachRange(elements, 1, func(_, lo, hi int) {
		for layer, column := lo/layerSize, lo%p.inner; lo < hi; layer++ {
			entries := rowOf(table, layer, p.size*p.inner)
			end := min(hi, (layer+1)*layerSize)
			if p.inner == 1 {
				b.k.Pick(out[lo:end], entries, p.indices[lo:])
				lo = end
			}
			for ; lo < end; lo++ {
				out[lo] = entries[int(p.indices[lo])*p.inner+column]
				if column++; column == p.inner {
					column = 0
				}
			}
		}
	})
}
