package op

import (
	"cmp"
	"math"
	"slices"

	"github.com/heddle/heddle/tensor"
)

// Reduce removes an axis of an F32 value, which may be the varying one.
type Reduce struct {
	Kind Reduction
	Axis int
}

// Reduction says how an axis is reduced. NaN counts as the greatest value for
// ReduceArgMax, and wins the others.
type Reduction uint8

// The reductions, with their results for an empty axis.
const (
	ReduceSum    Reduction = iota // 0
	ReduceMean                    // NaN
	ReduceMax                     // -Inf
	ReduceMin                     // +Inf
	ReduceArgMax                  // 0; the first greatest element's index, as I32
)

func (o Reduce) String() string {
	return [...]string{"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ArgMax"}[o.Kind]
}

func (o Reduce) infer(in []*Value) []*Value {
	x := in[0]
	needType(tensor.F32, x)
	needAxis(x, o.Axis)
	if o.Kind == ReduceArgMax {
		return withoutAxis(tensor.I32, x, o.Axis)
	}
	return withoutAxis(tensor.F32, x, o.Axis)
}

func withoutAxis(t tensor.Type, x *Value, axis int) []*Value {
	dim := x.Dim
	if axis == 0 {
		dim = nil
	}
	return result(t, dim, slices.Concat(x.Shape[:axis], x.Shape[axis+1:])...)
}

func (o Reduce) splits(n *Node) []Split {
	splits := across(n, Whole, 1)
	for _, s := range splits {
		if s.Out >= o.Axis {
			s.In[0]++
		}
	}
	return splits
}

func (o Reduce) eval(in, out []Array) {
	_, size, inner := Around(in[0].Shape, o.Axis)
	line := make([]float64, size)
	for i := range out[0].Data {
		for j := range line {
			line[j] = in[0].Data[(i/inner*size+j)*inner+i%inner]
		}
		out[0].Data[i] = o.Kind.of(line)
	}
}

func (r Reduction) of(line []float64) float64 {
	sum, greatest, least, first := 0.0, math.Inf(-1), math.Inf(1), 0
	for i, x := range line {
		sum, greatest, least = sum+x, max(greatest, x), min(least, x)
		if descending(x, line[first]) < 0 {
			first = i
		}
	}
	return [...]float64{sum, sum / float64(len(line)), greatest, least, float64(first)}[r]
}

// descending orders NaN first and then the numbers from the greatest down.
func descending(a, b float64) int { return cmp.Compare(-a, -b) }

// CumSum gives the running sums along an axis of an F32 value.
type CumSum struct{ Axis int }

func (o CumSum) infer(in []*Value) []*Value {
	needType(tensor.F32, in[0])
	needAxis(in[0], o.Axis)
	return like(in[0])
}

func (o CumSum) splits(n *Node) []Split { return across(n, o.Axis, 1) }

func (o CumSum) eval(in, out []Array) {
	_, size, inner := Around(in[0].Shape, o.Axis)
	sums := out[0].Data
	for i, x := range in[0].Data {
		sums[i] = x
		if i/inner%size > 0 {
			sums[i] += sums[i-inner]
		}
	}
}

// Fold combines the elements along an axis with Add, Mul, Min or Max, and removes
// the axis. With Running it keeps the axis, and gives the result so far at each
// element. The value is I32, or for Mul it may be F32. An empty axis gives [Fold.Neutral].
type Fold struct {
	Func    Func
	Axis    int
	Running bool
}

func (o Fold) String() string {
	if o.Running {
		return "Running" + o.Func.String()
	}
	return "Fold" + o.Func.String()
}

// Neutral returns the number that changes no result.
func (o Fold) Neutral() int32 {
	return map[Func]int32{Mul: 1, Min: math.MaxInt32, Max: math.MinInt32}[o.Func]
}

func combines(f Func) bool { return f == Add || f == Mul || f == Min || f == Max }

func (o Fold) infer(in []*Value) []*Value {
	x := in[0]
	need(combines(o.Func), "%v does not combine elements", o.Func)
	if needComputed(x); o.Func != Mul {
		needType(tensor.I32, x)
	}
	if needAxis(x, o.Axis); o.Running {
		return like(x)
	}
	return withoutAxis(x.Type, x, o.Axis)
}

func (o Fold) eval(in, out []Array) {
	outer, size, inner := Around(in[0].Shape, o.Axis)
	combine := o.Func.on(in[0].Type)
	for line := range outer * inner {
		total := float64(o.Neutral())
		for j := range size {
			at := (line/inner*size+j)*inner + line%inner
			if total = combine(total, in[0].Data[at], 0); o.Running {
				out[0].Data[at] = total
			}
		}
		if !o.Running {
			out[0].Data[line] = total
		}
	}
}

// TopK gives the K greatest elements of each row, greatest first, and their I32
// indices. NaN is the greatest value, and equal elements keep their order.
type TopK struct{ K int }

func (o TopK) infer(in []*Value) []*Value {
	x := in[0]
	n := needRows(x)
	need(1 <= o.K && o.K <= n, "k is %d, but must be from 1 to %d", o.K, n)
	shape := withAxis(x.Shape, len(x.Shape)-1, o.K)
	return append(result(tensor.F32, x.Dim, shape...), result(tensor.I32, x.Dim, shape...)...)
}

func (TopK) splits(n *Node) []Split { return acrossRows(n) }

func (o TopK) eval(in, out []Array) {
	for r := range in[0].rows() {
		row := in[0].row(r)
		for rank, i := range ranked(row)[:o.K] {
			out[0].row(r)[rank], out[1].row(r)[rank] = row[i], float64(i)
		}
	}
}

// Softmax turns each row into probabilities. A row that holds NaN or +Inf, or
// only -Inf, becomes NaN.
type Softmax struct{}

func (Softmax) infer(in []*Value) []*Value {
	needRows(in[0])
	return like(in[0])
}

func (Softmax) splits(n *Node) []Split { return acrossRows(n) }

func (Softmax) eval(in, out []Array) {
	copy(out[0].Data, in[0].Data)
	for r := range out[0].rows() {
		softmax(out[0].row(r))
	}
}

func softmax(row []float64) {
	greatest, sum := slices.Max(row), 0.0
	for i, x := range row {
		row[i] = math.Exp(x - greatest)
		sum += row[i]
	}
	for i := range row {
		row[i] /= sum
	}
}
