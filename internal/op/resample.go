package op

import (
	"math"

	"github.com/heddle/heddle/tensor"
)

// Pool takes the maximum, or the mean, of each window of F32 images
// [batch, channels, height, width]. A maximum ignores the padding and a mean
// counts it as zeros.
type Pool struct {
	Mean                  bool
	Size, Stride, Padding [2]int
}

func (o Pool) infer(in []*Value) []*Value {
	x := in[0]
	needType(tensor.F32, x)
	needRank(4, x)
	needRange("a window's size", 1, o.Size[:]...)
	needRange("a stride", 1, o.Stride[:]...)
	needRange("padding", 0, o.Padding[:]...)
	size := func(axis int) int {
		need(2*o.Padding[axis] <= o.Size[axis], "padding of %d is over half a window of %d", o.Padding[axis], o.Size[axis])
		return windows(x.Shape[2+axis], o.Size[axis], o.Stride[axis], o.Padding[axis])
	}
	return result(tensor.F32, x.Dim, x.Shape[0], x.Shape[1], size(0), size(1))
}

func (Pool) splits(n *Node) []Split { return []Split{{[]int{1}, 1, n.In[0].Shape[1]}} }

func (o Pool) eval(in, out []Array) {
	area := o.Size[0] * o.Size[1]
	for i, p := range indices(out[0].Shape) {
		sum, greatest := 0.0, math.Inf(-1)
		for t := range area {
			y := p[2]*o.Stride[0] - o.Padding[0] + t/o.Size[1]
			x := p[3]*o.Stride[1] - o.Padding[1] + t%o.Size[1]
			if pixel := in[0].pixel(p[0], p[1], y, x); pixel != nil {
				sum, greatest = sum+*pixel, max(greatest, *pixel)
			}
		}
		out[0].Data[i] = choose(o.Mean, sum/float64(area), greatest)
	}
}

// Interpolate resizes F32 images [batch, channels, height, width], as PyTorch's
// modes "nearest" and "bilinear" do without aligned corners.
type Interpolate struct {
	Bilinear bool
	Size     [2]int
}

func (o Interpolate) infer(in []*Value) []*Value {
	x := in[0]
	needType(tensor.F32, x)
	needRank(4, x)
	needRange("a size", 1, o.Size[:]...)
	return result(tensor.F32, x.Dim, x.Shape[0], x.Shape[1], o.Size[0], o.Size[1])
}

func (Interpolate) splits(n *Node) []Split { return []Split{{[]int{1}, 1, n.In[0].Shape[1]}} }

func (o Interpolate) eval(in, out []Array) {
	height, width := in[0].Shape[2], in[0].Shape[3]
	for i, p := range indices(out[0].Shape) {
		pixel := func(y, x int) float64 { return *in[0].pixel(p[0], p[1], y, x) }
		if !o.Bilinear {
			out[0].Data[i] = pixel(p[2]*height/o.Size[0], p[3]*width/o.Size[1])
			continue
		}
		top, bottom, down := Neighbours(p[2], height, o.Size[0])
		left, right, across := Neighbours(p[3], width, o.Size[1])
		row := func(y int) float64 { return pixel(y, left)*(1-across) + pixel(y, right)*across }
		out[0].Data[i] = row(top)*(1-down) + row(bottom)*down
	}
}

// Neighbours returns the two pixels around the centre of pixel i when an axis is
// resized, and the share that the second has in it.
func Neighbours(i, from, to int) (first, second int, share float64) {
	centre := max((float64(i)+0.5)*float64(from)/float64(to)-0.5, 0)
	first = int(centre)
	return first, min(first+1, from-1), centre - float64(first)
}
