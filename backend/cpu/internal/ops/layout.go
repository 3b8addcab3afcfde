package ops

import (
	"slices"

	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// channelsLast makes every op on images work on [batch, height, width, channels],
// where a vector's lanes are channels. Element-wise ops between them follow suit,
// so a network is usually transposed once on the way in and once on the way out.
func channelsLast(p *op.Program, nodes []*op.Node) []*op.Node {
	r := relayout{nhwcOf: map[*op.Value]*op.Value{}, native: map[*op.Value]bool{}}
	for _, n := range nodes {
		switch o := n.Op.(type) {
		case fuse.ConvBlock:
			o.Input, o.Residual, o.Output = r.toNHWC(o.Input), r.toNHWC(o.Residual), nhwcLike(o.Output)
			r.compute(n.Out[0], o.Output, o, o.Input, o.Filters, o.Scale, o.Shift, o.Residual)
		case op.ConvTranspose:
			r.convTranspose(o, n)
		case op.Pool, op.Interpolate:
			r.compute(n.Out[0], nhwcLike(n.Out[0]), o, r.toNHWC(n.In[0]))
		case fuse.Chain:
			if len(o.Output.Shape) != 4 || !slices.ContainsFunc(o.Inputs, func(v *op.Value) bool { return r.native[v] }) {
				r.nodes = append(r.nodes, n)
				break
			}
			nhwc := fuse.Chain{Steps: o.Steps, Output: nhwcLike(o.Output)}
			for _, v := range o.Inputs {
				nhwc.Inputs = append(nhwc.Inputs, r.toNHWC(v))
			}
			r.compute(o.Output, nhwc.Output, nhwc, nhwc.Inputs...)
		default:
			r.nodes = append(r.nodes, n)
		}
	}

	needed := map[*op.Value]bool{}
	for _, v := range p.Outputs {
		needed[v] = true
	}
	for i, n := range slices.Backward(r.nodes) {
		if r.native[n.Out[0]] && !needed[n.Out[0]] {
			r.nodes[i] = nil
			continue
		}
		for _, v := range n.In {
			needed[v] = true
		}
	}
	return slices.DeleteFunc(r.nodes, func(n *op.Node) bool { return n == nil })
}

type relayout struct {
	nodes  []*op.Node
	nhwcOf map[*op.Value]*op.Value // with channels last
	native map[*op.Value]bool      // what is computed in NHWC, and only copied if needed
}

// asImages adds leading axes to a shape, as broadcasting does.
func asImages(shape tensor.Shape) tensor.Shape {
	return append(slices.Repeat(tensor.Shape{1}, 4-len(shape)), shape...)
}

func reshaped(v *op.Value, shape ...int) *op.Value {
	return &op.Value{Type: v.Type, Shape: shape, Dim: v.Dim, Origin: v.Origin}
}

func nhwcLike(v *op.Value) *op.Value {
	s := asImages(v.Shape)
	return reshaped(v, s[0], s[2], s[3], s[1])
}

// add appends a node, leaving out absent operands, and returns its result.
func (r *relayout) add(out *op.Value, o op.Op, in ...*op.Value) *op.Value {
	in = slices.DeleteFunc(slices.Clone(in), func(v *op.Value) bool { return v == nil })
	r.nodes = append(r.nodes, &op.Node{Op: o, In: in, Out: []*op.Value{out}})
	return out
}

func (r *relayout) reshape(v *op.Value, shape ...int) *op.Value {
	return r.add(reshaped(v, shape...), op.Reshape{Shape: shape}, v)
}

// transpose is a free Reshape when no element would move.
func (r *relayout) transpose(out, v *op.Value, order ...int) *op.Value {
	if slices.IsSorted(slices.DeleteFunc(slices.Clone(order), func(axis int) bool { return v.Shape[axis] == 1 })) {
		return r.add(out, op.Reshape{Shape: out.Shape}, v)
	}
	return r.add(out, op.Transpose{Order: order}, v)
}

// toNHWC returns an optional operand with its channels last.
func (r *relayout) toNHWC(v *op.Value) *op.Value {
	if v != nil && r.nhwcOf[v] == nil {
		r.nhwcOf[v] = r.transpose(nhwcLike(v), r.reshape(v, asImages(v.Shape)...), 0, 2, 3, 1)
	}
	return r.nhwcOf[v]
}

// compute adds the node that gives v in NHWC, and the one that makes v from that.
func (r *relayout) compute(v, nhwc *op.Value, o op.Op, in ...*op.Value) {
	r.nhwcOf[v], r.native[v] = r.add(nhwc, o, in...), true
	r.transpose(v, nhwc, 0, 3, 1, 2)
}

// convTranspose has each input pixel make its whole patch of the result, with a 1×1
// convolution, and then adds the patches up.
func (r *relayout) convTranspose(o op.ConvTranspose, n *op.Node) {
	x, w, groups := r.toNHWC(n.In[0]), n.In[1], o.Conv.Groups
	in, out, taps := w.Shape[0]/groups, w.Shape[1], w.Shape[2]*w.Shape[3]
	filters := r.transpose(reshaped(w, groups, taps, out, in), r.reshape(w, groups, in, out, taps), 0, 3, 2, 1)
	patches := fuse.ConvBlock{
		Conv:  op.Conv{Stride: [2]int{1, 1}, Dilation: [2]int{1, 1}, Groups: groups},
		Input: x, Filters: r.reshape(filters, groups*taps*out, in, 1, 1),
		Output: reshaped(x, x.Shape[0], x.Shape[1], x.Shape[2], groups*taps*out),
	}
	r.add(patches.Output, patches, x, patches.Filters)
	r.compute(n.Out[0], nhwcLike(n.Out[0]), overlapAdd{o.Conv, [2]int(w.Shape[2:])}, patches.Output)
}
