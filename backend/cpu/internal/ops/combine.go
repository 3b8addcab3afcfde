package ops

import (
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// The ops here combine elements one at a time. A total of F32 elements is kept in
// float64, so that its error does not grow with their number.

type (
	element interface{ float32 | int32 }
	total   interface{ float64 | int32 }
)

// combine applies Add, Mul, Min or Max. Identity gives x.
func combine[T total](f op.Func, x, y T) T {
	switch f {
	case op.Add:
		return x + y
	case op.Mul:
		return x * y
	case op.Min:
		return min(x, y)
	case op.Max:
		return max(x, y)
	}
	return x
}

func (b builder) fold(o op.Fold) {
	if b.In[0].Type == tensor.I32 {
		fold[int32, int32](b, o)
	} else {
		fold[float32, float64](b, o)
	}
}

func fold[E element, T total](b builder, o op.Fold) {
	x, out := step.Value[E](b.Builder, b.In[0]), step.Value[E](b.Builder, b.Out[0])
	_, _, inner := op.Around(b.In[0].Shape, o.Axis)
	scratch, neutral := step.WorkerScratch[T](b.Builder, lineWidth), T(o.Neutral())
	b.eachBundle(o.Axis, func(worker int, l lines) {
		if inner == 1 && !o.Running && o.Func == op.Mul { // the total stays in a register
			product := neutral
			for _, e := range rowOf(x, l.layer, l.size) {
				product *= T(e)
			}
			out[l.layer] = E(product)
			return
		}
		totals := scratch[worker][:l.columns.len()]
		for j := range totals {
			totals[j] = neutral
		}
		for i := range l.size {
			at := (l.layer*l.size+i)*inner + l.columns.lo
			for j := range totals {
				if totals[j] = combine(o.Func, totals[j], T(x[at+j])); o.Running {
					out[at+j] = E(totals[j])
				}
			}
		}
		for j := 0; j < len(totals) && !o.Running; j++ {
			out[l.layer*inner+l.columns.lo+j] = E(totals[j])
		}
	})
}

func (b builder) scatterElements(o op.ScatterElements) {
	if b.In[0].Type == tensor.I32 {
		scatterElements[int32, int32](b, o)
	} else {
		scatterElements[float32, float64](b, o)
	}
}

// scatterElements has workers divide the lines, so that each takes its updates in order.
func scatterElements[E element, T total](b builder, o op.ScatterElements) {
	x, updates, out := step.Value[E](b.Builder, b.In[0]), step.Value[E](b.Builder, b.In[2]), step.Value[E](b.Builder, b.Out[0])
	totals, p := step.Scratch[T](b.Builder, b.Out[0].Shape.Elements()), b.picks(o.Axis)
	parts, picks := step.Ceil(p.inner, lineWidth), 0
	units := func(counts []int) int {
		p.begin(counts)
		picks = b.In[1].Size(o.Axis, counts)
		return p.outer * parts
	}
	b.eachRow(units, (b.In[0].Shape[o.Axis]+b.In[1].Shape[o.Axis])*min(p.inner, lineWidth), func(_, unit int) {
		layer, columns := unit/parts, part(unit%parts, p.inner, lineWidth)
		first, end := layer*p.size*p.inner, (layer+1)*p.size*p.inner
		for row := first; row < end; row += p.inner {
			for at := row + columns.lo; at < row+columns.hi; at++ {
				totals[at] = T(x[at])
			}
		}
		for i := range picks {
			for j := columns.lo; j < columns.hi; j++ {
				from := (layer*picks+i)*p.inner + j
				to := &totals[first+int(p.indices[from])*p.inner+j]
				*to = combine(o.Func, T(updates[from]), *to)
			}
		}
		for row := first; row < end; row += p.inner {
			for at := row + columns.lo; at < row+columns.hi; at++ {
				out[at] = E(totals[at])
			}
		}
	})
}
