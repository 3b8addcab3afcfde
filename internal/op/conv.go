package op

import "github.com/heddle/heddle/tensor"

// Conv slides F32 filters [out, in/Groups, height, width] over images
// [batch, in, height, width], which are padded with zeros on both sides.
// The filters are usually a weight, but need not be.
type Conv struct {
	Stride, Padding, Dilation [2]int
	Groups                    int
}

func (o Conv) check(x, w *Value) {
	needType(tensor.F32, x, w)
	needRank(4, x, w)
	needFixedAxis(w, 0)
	needRange("a stride", 1, o.Stride[:]...)
	needRange("padding", 0, o.Padding[:]...)
	needRange("a dilation", 1, o.Dilation[:]...)
	needRange("the number of groups", 1, o.Groups)
	need(w.Shape[0]%o.Groups == 0, "%d filters do not divide into %d groups", w.Shape[0], o.Groups)
}

// reach is the extent of the filters w along an image axis, 0 or 1.
func (o Conv) reach(w *Value, axis int) int { return o.Dilation[axis]*(w.Shape[2+axis]-1) + 1 }

func (o Conv) infer(in []*Value) []*Value {
	x, w := in[0], in[1]
	o.check(x, w)
	need(x.Shape[1] == w.Shape[1]*o.Groups, "the images have %d channels, but the filters take %d", x.Shape[1], w.Shape[1]*o.Groups)
	size := func(axis int) int { return windows(x.Shape[2+axis], o.reach(w, axis), o.Stride[axis], o.Padding[axis]) }
	return result(tensor.F32, x.Dim, x.Shape[0], w.Shape[0], size(0), size(1))
}

// windows counts the places of a sliding window.
func windows(size, reach, stride, padding int) int {
	need(size+2*padding >= reach, "a window of %d does not fit a padded size of %d", reach, size+2*padding)
	return (size+2*padding-reach)/stride + 1
}

func (o Conv) splits(n *Node) []Split {
	if o.Groups > 1 {
		return nil
	}
	filters := n.In[1].Shape
	return []Split{{[]int{Whole, 0}, 1, filters[0]}, {[]int{1, 1}, Summed, filters[1]}}
}

func (o Conv) eval(in, out []Array) {
	o.taps(in[0], in[1], out[0], func(wide, narrow *float64, tap float64) {
		if wide == nil {
			wide = new(float64)
		}
		*narrow += *wide * tap
	})
}

// taps visits each pair of pixels that a filter's tap connects. The wide side is
// a convolution's input, and is nil in the padding.
func (o Conv) taps(wide, filters, narrow Array, visit func(wide, narrow *float64, tap float64)) {
	depth, height, width := filters.Shape[1], filters.Shape[2], filters.Shape[3]
	for i, p := range indices(narrow.Shape) {
		firstChannel := p[1] / (filters.Shape[0] / o.Groups) * depth
		for t, tap := range filters.Data[p[1]*depth*height*width:][:depth*height*width] {
			y := p[2]*o.Stride[0] - o.Padding[0] + t/width%height*o.Dilation[0]
			x := p[3]*o.Stride[1] - o.Padding[1] + t%width*o.Dilation[1]
			visit(wide.pixel(p[0], firstChannel+t/width/height, y, x), &narrow.Data[i], tap)
		}
	}
}

// pixel returns an element of a batch of images, or nil outside the image.
func (a Array) pixel(image, channel, y, x int) *float64 {
	if y < 0 || y >= a.Shape[2] || x < 0 || x >= a.Shape[3] {
		return nil
	}
	return &a.Data[((image*a.Shape[1]+channel)*a.Shape[2]+y)*a.Shape[3]+x]
}

// ConvTranspose runs a [Conv] backwards, with filters [in, out/Groups, height, width].
// OutputPadding lengthens the result, to choose among the sizes that a strided
// Conv maps to one.
type ConvTranspose struct {
	Conv          Conv
	OutputPadding [2]int
}

func (o ConvTranspose) infer(in []*Value) []*Value {
	x, w, c := in[0], in[1], o.Conv
	c.check(x, w)
	needRange("the output padding", 0, o.OutputPadding[:]...)
	need(x.Shape[1] == w.Shape[0], "the images have %d channels, but the filters take %d", x.Shape[1], w.Shape[0])
	size := func(axis int) int {
		return (x.Shape[2+axis]-1)*c.Stride[axis] - 2*c.Padding[axis] + c.reach(w, axis) + o.OutputPadding[axis]
	}
	return result(tensor.F32, x.Dim, x.Shape[0], w.Shape[1]*c.Groups, size(0), size(1))
}

func (o ConvTranspose) eval(in, out []Array) {
	o.Conv.taps(out[0], in[1], in[0], func(wide, narrow *float64, tap float64) {
		if wide != nil {
			*wide += *narrow * tap
		}
	})
}
