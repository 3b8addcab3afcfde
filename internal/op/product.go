package op

import "github.com/heddle/heddle/tensor"

// Linear multiplies each row of an F32 value [..., in] by a weight [out, in] of
// any float or block type, and gives [..., out].
type Linear struct{}

func (o Linear) infer(in []*Value) []*Value {
	need(KeepsFileType(o, 1, in[1]), "%v must be a float weight of two axes", in[1])
	return rowProducts(in[0], in[1])
}

func rowProducts(x, w *Value) []*Value {
	n := needRows(x)
	need(n == w.Shape[1], "rows of %d do not match the weight's rows of %d", n, w.Shape[1])
	return result(tensor.F32, x.Dim, withAxis(x.Shape, len(x.Shape)-1, w.Shape[0])...)
}

func (Linear) splits(n *Node) []Split {
	last, w := len(n.In[0].Shape)-1, n.In[1]
	return []Split{{[]int{Whole, 0}, last, w.Shape[0]}, {[]int{last, 1}, Summed, w.Shape[1] / w.Type.BlockSize()}}
}

func (Linear) eval(in, out []Array) {
	x, w := in[0], in[1]
	for r := range x.rows() {
		for j := range w.rows() {
			out[0].row(r)[j] = dot(x.row(r), w.row(j))
		}
	}
}

// MatMul multiplies F32 matrices [..., m, k] and [..., k, n], and broadcasts the
// axes before them. If both have two axes, m may vary.
type MatMul struct{}

func (MatMul) infer(in []*Value) []*Value {
	a, b := in[0], in[1]
	needType(tensor.F32, a, b)
	need(len(a.Shape) >= 2 && len(b.Shape) >= 2, "both operands need two axes or more")
	m, k := a.Shape[len(a.Shape)-2], a.Shape.RowLength()
	needFixedAxis(b, len(b.Shape)-2)
	need(k == b.Shape[len(b.Shape)-2], "the inner sizes %d and %d differ", k, b.Shape[len(b.Shape)-2])
	dim, batch := broadcast(2, a, b)
	if len(batch) == 0 {
		dim = a.Dim
	} else {
		needFixedAxis(a, len(a.Shape)-2)
	}
	return result(tensor.F32, dim, append(batch, m, b.Shape.RowLength())...)
}

func (MatMul) eval(in, out []Array) {
	for i, index := range indices(out[0].Shape) {
		last := index[len(index)-2:]
		row, column := last[0], last[1]
		for k := range in[0].Shape.RowLength() {
			last[0], last[1] = row, k
			a := *in[0].at(index...)
			last[0], last[1] = k, column
			out[0].Data[i] += a * *in[1].at(index...)
		}
	}
}
