package op

import (
	"math"

	"github.com/heddle/heddle/tensor"
)

// RMSNorm divides each row by its root mean square. Its operands are the value
// and a vector that then scales each row.
type RMSNorm struct{ Epsilon float32 }

func (RMSNorm) infer(in []*Value) []*Value {
	needShape(in[1], tensor.F32, nil, needRows(in[0]))
	return like(in[0])
}

func (RMSNorm) splits(n *Node) []Split { return acrossRows(n) }

func (o RMSNorm) eval(in, out []Array) {
	for r := range in[0].rows() {
		row := in[0].row(r)
		root := math.Sqrt(dot(row, row)/float64(len(row)) + float64(o.Epsilon))
		for i, x := range row {
			out[0].row(r)[i] = x / root * in[1].Data[i]
		}
	}
}

// LayerNorm gives each row a mean of 0 and a variance of 1. Its operands are the
// value, and vectors that then scale and shift each row.
type LayerNorm struct{ Epsilon float32 }

func (LayerNorm) infer(in []*Value) []*Value {
	n := needRows(in[0])
	needShape(in[1], tensor.F32, nil, n)
	needShape(in[2], tensor.F32, nil, n)
	return like(in[0])
}

func (LayerNorm) splits(n *Node) []Split { return acrossRows(n) }

func (o LayerNorm) eval(in, out []Array) {
	n := in[0].Shape.RowLength()
	standardize(in, out[0].Data, n, o.Epsilon, func(i int) int { return i % n })
}

// GroupNorm is [LayerNorm] over each group of channels of a value
// [batch, channels, ...], with a scale and a shift for each channel.
type GroupNorm struct {
	Groups  int
	Epsilon float32
}

func (o GroupNorm) infer(in []*Value) []*Value {
	x := in[0]
	needType(tensor.F32, x)
	needAxis(x, 1)
	channels := x.Shape[1]
	need(o.Groups > 0 && channels%o.Groups == 0, "%d channels do not divide into %d groups", channels, o.Groups)
	needShape(in[1], tensor.F32, nil, channels)
	needShape(in[2], tensor.F32, nil, channels)
	return like(x)
}

func (o GroupNorm) eval(in, out []Array) {
	_, channels, area := Around(in[0].Shape, 1)
	standardize(in, out[0].Data, channels/o.Groups*area, o.Epsilon, func(i int) int { return i / area % channels })
}

// standardize normalizes runs of n elements of in[0], then applies the scale
// in[1] and the shift in[2] of each element's channel.
func standardize(in []Array, out []float64, n int, epsilon float32, channel func(i int) int) {
	for start := 0; start < len(out); start += n {
		run := in[0].Data[start : start+n]
		mean, variance := ReduceMean.of(run), 0.0
		for _, x := range run {
			variance += (x - mean) * (x - mean) / float64(n)
		}
		for i, x := range run {
			c := channel(start + i)
			out[start+i] = (x-mean)/math.Sqrt(variance+float64(epsilon))*in[1].Data[c] + in[2].Data[c]
		}
	}
}
