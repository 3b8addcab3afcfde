package ops

import (
	"math"
	"math/bits"
	"slices"

	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// lineWidth is how many neighbouring lines are followed at once along an axis
// that is not the last: enough to stream, and few enough to stay in cache.
const lineWidth = 256

// lines is a bundle of neighbouring lines along an axis of an operand: the
// columns of a matrix with size rows.
type lines struct {
	layer, size int
	columns     interval
}

// eachBundle adds a step over all the lines along an axis of the operand.
func (b builder) eachBundle(axis int, do func(worker int, l lines)) {
	_, size, inner := op.Around(b.In[0].Shape, axis)
	parts := step.Ceil(inner, lineWidth)
	units := func(counts []int) (outer int) {
		outer, size, _ = b.In[0].Around(axis, counts)
		return outer * parts
	}
	b.eachRow(units, size*min(inner, lineWidth), func(worker, unit int) {
		do(worker, lines{unit / parts, size, part(unit%parts, inner, lineWidth)})
	})
}

// eachRun adds a step over the lines along an axis that is as good as the last, some at a time.
func (b builder) eachRun(axis int, do func(rows interval, size int)) {
	size := b.In[0].Shape[axis]
	b.eachRange(func(counts []int) (outer int) {
		outer, size, _ = b.In[0].Around(axis, counts)
		return outer
	}, max(size, 1), func(_, lo, hi int) { do(interval{lo, hi}, size) })
}

// row returns the lines' i'th elements in data, whose rows are inner long.
func (l lines) row(data []float32, i, inner int) []float32 {
	return rowOf(data, l.layer*l.size+i, inner)[l.columns.lo:l.columns.hi]
}

var inf = float32(math.Inf(1))

func (b builder) reduce(o op.Reduce) {
	x, out := b.floats(b.In[0]), b.floats(b.Out[0])
	_, _, inner := op.Around(b.In[0].Shape, o.Axis)
	if inner == 1 {
		b.eachRun(o.Axis, func(rows interval, size int) {
			if 0 < size && size < tinyRow {
				reduceTinyRows(o.Kind, out[rows.lo:rows.hi], x[rows.lo*size:], size)
				return
			}
			for row := rows.lo; row < rows.hi; row++ {
				out[row] = reduceRow(b.k, o.Kind, rowOf(x, row, size))
			}
		})
		return
	}
	temporaries, totals := b.workerScratch(4*lineWidth), step.WorkerScratch[float64](b.Builder, lineWidth)
	b.eachBundle(o.Axis, func(worker int, l lines) {
		r := reduction{b.k, l, x, inner, temporaries[worker]}
		switch dst := rowOf(out, l.layer, inner)[l.columns.lo:l.columns.hi]; o.Kind {
		case op.ReduceSum:
			r.sum(dst, totals[worker])
		case op.ReduceMean:
			r.sum(dst, totals[worker])
			b.k.Binary(op.Div, dst, dst, r.constant(0, float32(l.size)))
		case op.ReduceMax:
			r.fold(dst, op.Max, -inf, interval{0, l.size})
		case op.ReduceMin:
			r.fold(dst, op.Min, inf, interval{0, l.size})
		case op.ReduceArgMax:
			r.argMax(dst)
		}
	})
}

// asFloat gives an index the form in which kernels and results carry it.
func asFloat(index int) float32 { return math.Float32frombits(uint32(index)) }

func reduceRow(k *vec.Kernels, kind op.Reduction, row []float32) float32 {
	switch kind {
	case op.ReduceSum:
		return float32(k.Sum(row))
	case op.ReduceMean:
		return k.Mean(row)
	case op.ReduceMax:
		return k.Max(row)
	case op.ReduceMin:
		return k.Min(row)
	}
	return asFloat(argMax(k, row))
}

// A call of a kernel takes longer than a plain loop over fewer than tinyRow elements.
const tinyRow = 8

func reduceTinyRows(kind op.Reduction, dst, x []float32, size int) {
	for i := range dst {
		row := x[i*size:][:size]
		result := row[0]
		switch kind {
		case op.ReduceSum, op.ReduceMean:
			for _, e := range row[1:] {
				result += e
			}
			if kind == op.ReduceMean {
				result /= float32(size)
			}
		case op.ReduceMax:
			result = slices.Max(row)
		case op.ReduceMin:
			result = slices.Min(row)
		default:
			best := rankOf(result, 0)
			for j, e := range row {
				best = min(best, rankOf(e, j))
			}
			result = asFloat(int(best.index()))
		}
		dst[i] = result
	}
}

// searchSpan is how many elements a search passes over on seeing their maximum.
const searchSpan = 256

func argMax(k *vec.Kernels, row []float32) int {
	best, greatest := 0, -inf
	for lo := 0; lo < len(row); lo += searchSpan {
		if m := k.Max(row[lo:min(lo+searchSpan, len(row))]); outranks(m, greatest) {
			best, greatest = lo, m
		}
	}
	return best + max(0, slices.IndexFunc(row[best:], func(x float32) bool { return x == greatest || x != x }))
}

// A reduction folds a bundle of lines, a lane for each.
type reduction struct {
	k *vec.Kernels
	lines
	x           []float32
	inner       int
	temporaries []float32
}

func (r *reduction) temporary(i int) []float32 { return r.temporaries[i*lineWidth:][:r.columns.len()] }

func (r *reduction) constant(i int, x float32) []float32 {
	r.k.Fill(r.temporary(i), x)
	return r.temporary(i)
}

// together returns how many rows, a power of two, are folded as one to fill the lanes.
func (r *reduction) together() int { return 1 << max(bits.Len(uint(lineWidth/r.inner))-1, 0) }

func (r *reduction) fold(dst []float32, f op.Func, neutral float32, rows interval) {
	r.k.Fill(dst, neutral)
	if together := r.together(); together > 1 && rows.len() >= 2*together {
		wide, whole := r.temporaries[3*lineWidth:][:together*r.inner], rows.lo+rows.len()/together*together
		for r.k.Fill(wide, neutral); rows.lo < whole; rows.lo += together {
			r.k.Binary(f, wide, wide, r.x[(r.layer*r.size+rows.lo)*r.inner:])
		}
		for half := len(wide) / 2; half >= r.inner; half /= 2 {
			r.k.Binary(f, wide[:half], wide, wide[half:])
		}
		copy(dst, wide)
	}
	for i := rows.lo; i < rows.hi; i++ {
		r.k.Binary(f, dst, dst, r.row(r.x, i, r.inner))
	}
}

// sumSpan terms are added in float32, and such sums in float64, so that the error
// does not grow with the axis.
const sumSpan = 64

func (r *reduction) sum(dst []float32, totals []float64) {
	if r.size <= sumSpan {
		r.fold(dst, op.Add, 0, interval{0, r.size})
		return
	}
	clear(totals[:len(dst)])
	for i := range step.Ceil(r.size, sumSpan*r.together()) {
		r.fold(dst, op.Add, 0, part(i, r.size, sumSpan*r.together()))
		accumulate(dst, totals, dst)
	}
}

// accumulate adds x to totals, and sets dst to them.
func accumulate(dst []float32, totals []float64, x []float32) {
	dst, totals = dst[:len(x)], totals[:len(x)]
	for i, e := range x {
		totals[i] += float64(e)
		dst[i] = float32(totals[i])
	}
}

// argMax finds the maxima and then, going backwards, the rows that have them.
// A line that holds NaN has it as its maximum.
func (r *reduction) argMax(dst []float32) {
	greatest, found, isNaN := r.temporary(0), r.temporary(1), r.temporary(2)
	r.fold(greatest, op.Max, -inf, interval{0, r.size})
	clear(dst)
	if r.inner < tinyRow {
		for column, best := range greatest {
			line := r.x[r.layer*r.size*r.inner:][:r.size*r.inner]
			for at := column; at < len(line); at += r.inner {
				if e := line[at]; e == best || e != e {
					dst[column] = asFloat(at / r.inner)
					break
				}
			}
		}
		return
	}
	for i := r.size - 1; i >= 0; i-- {
		row := r.row(r.x, i, r.inner)
		r.k.Binary(op.Equal, found, row, greatest)
		r.k.Binary(op.NotEqual, isNaN, row, row)
		r.k.Map(op.Max, tensor.I32, found, found, isNaN, nil)
		r.k.Map(op.Where, tensor.I32, dst, found, r.constant(3, asFloat(i)), dst)
	}
}

func (b builder) cumSum(o op.CumSum) {
	x, out := b.floats(b.In[0]), b.floats(b.Out[0])
	_, _, inner := op.Around(b.In[0].Shape, o.Axis)
	if inner == 1 {
		// Each sum waits for the one before, and float64 is no slower at that.
		b.eachRun(o.Axis, func(rows interval, size int) {
			for row := rows.lo; row < rows.hi; row++ {
				dst, sum := rowOf(out, row, size), 0.0
				for i, e := range rowOf(x, row, size) {
					sum += float64(e)
					dst[i] = float32(sum)
				}
			}
		})
		return
	}
	totals := step.WorkerScratch[float64](b.Builder, lineWidth)
	b.eachBundle(o.Axis, func(worker int, l lines) {
		clear(totals[worker][:l.columns.len()])
		for i := range l.size {
			accumulate(l.row(out, i, inner), totals[worker], l.row(x, i, inner))
		}
	})
}
