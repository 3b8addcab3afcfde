package dense

import (
	"slices"

	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/backend/internal/gpu/ops"
	"github.com/heddle/heddle/internal/op"
)

// Rewrite returns a program's fused nodes as a bucket runs them, and the values that no longer have
// memory. bound gives the bucket's bound on a dimension. If it has nothing to change, it returns nil.
func Rewrite(p *op.Program, fused []*op.Node, target launch.Target, bound func(*op.Dim) int) (nodes []*op.Node, unstored map[*op.Value]bool) {
	r := &rewriter{
		program: p, target: target, bound: bound,
		roots: map[*op.Value]*op.Value{}, readers: map[*op.Value]int{}, producers: map[*op.Value]*op.Node{},
		copies: map[*op.Value][]*halfCopy{}, unstored: map[*op.Value]bool{}, table: &table{offsets: map[*halfCopy]int{}},
		decoder: slices.ContainsFunc(p.States, func(v *op.Value) bool { return op.IsOpaque(v) && !op.IsMatrix(v) }),
	}
	for _, n := range fused {
		r.link(n)
	}
	for _, v := range p.Outputs {
		r.readers[r.root(v)]++
	}
	for _, n := range fused {
		if s := r.convert(n); s != nil {
			converted := *n
			converted.Op, n = s, &converted
		}
		r.nodes = append(r.nodes, n)
	}
	if !r.changed {
		return nil, nil
	}
	return r.finish()
}

type rewriter struct {
	program *op.Program
	target  launch.Target
	bound   func(*op.Dim) int

	// A decoder's layers are fused around its KV cache or its recurrent state, by package matrix.
	decoder bool

	roots     map[*op.Value]*op.Value // what a Reshape's result is another name for
	readers   map[*op.Value]int       // of a root
	producers map[*op.Value]*op.Node
	copies    map[*op.Value][]*halfCopy // of a root
	table     *table

	nodes    []*op.Node
	unstored map[*op.Value]bool
	changed  bool
}

func (r *rewriter) root(v *op.Value) *op.Value {
	if root := r.roots[v]; root != nil {
		return root
	}
	return v
}

func (r *rewriter) link(n *op.Node) {
	if _, ok := n.Op.(op.Reshape); ok && n.In[0].State == nil {
		r.roots[n.Out[0]] = r.root(n.In[0])
		return
	}
	// A fused node lists an operand once, even if it reads it both as its input and as F32.
	in := n.In
	switch o := n.Op.(type) {
	case fuse.Dense:
		in = append([]*op.Value{o.Residual}, in...)
	case fuse.ConvBlock:
		in = append([]*op.Value{o.Residual, o.Filters}, in...)
	}
	for _, v := range in {
		r.readers[r.root(v)]++
	}
	for _, v := range n.Out {
		r.producers[v] = n
	}
}

// elements returns the most that a value has in this bucket.
func (r *rewriter) elements(v *op.Value) int {
	if v.Dim == nil {
		return v.Shape.Elements()
	}
	return r.bound(v.Dim) * v.Shape[1:].Elements()
}

// convert returns the step that takes a node's place, or nil.
func (r *rewriter) convert(n *op.Node) step {
	switch o := n.Op.(type) {
	case op.LayerNorm:
		return r.norm(n, fuse.Norm{Scale: n.In[1], Shift: n.In[2], Epsilon: o.Epsilon})
	case op.RMSNorm:
		return r.norm(n, fuse.Norm{Scale: n.In[1], Epsilon: o.Epsilon})
	case op.Linear, op.MatrixProduct:
		return r.linear(fuse.Dense{Input: n.In[0]}, []fuse.Product{{Weight: n.In[1]}}, n.Out)
	case fuse.Dense:
		return r.linear(o, []fuse.Product{o.Product}, n.Out)
	case fuse.Projections:
		return r.linear(fuse.Dense{Input: o.Input, Norm: o.Norm}, o.Products, o.Outputs)
	case fuse.ConvBlock:
		return r.conv(o)
	case op.Pool:
		return r.pool(n, o)
	case op.MatMul:
		return r.matMul(n)
	case op.Attention, op.LocalAttention:
		return r.attention(n)
	}
	return nil
}

func (r *rewriter) newCopy(v *op.Value, f form) *halfCopy {
	return &halfCopy{form: f, images: r.elements(v) / f.channels / f.area}
}

func (r *rewriter) offer(v *op.Value, f form) *halfCopy {
	t := r.newCopy(v, f)
	r.copies[r.root(v)] = append(r.copies[r.root(v)], t)
	return t
}

// offered returns a copy that an earlier step can write, or nil.
func (r *rewriter) offered(v *op.Value, f form) *halfCopy {
	if v == nil {
		return nil
	}
	for _, t := range r.copies[r.root(v)] {
		if t.serves(f) {
			return t.take()
		}
	}
	return nil
}

// copyOf returns a copy of v, and adds a step that rounds v unless one is offered.
func (r *rewriter) copyOf(v *op.Value, f form) *halfCopy {
	r.changed = true
	if t := r.offered(v, f); t != nil {
		return t
	}
	s := &rounding{Normalization: ops.Normalization{Input: v}, images: f.area > 1 || f.channels != v.Shape.RowLength(), halves: r.offer(v, f).take()}
	if s.images {
		r.takeGroupNorm(s)
	}
	r.nodes = append(r.nodes, &op.Node{Op: s})
	return s.halves
}

// takeGroupNorm gives a rounding the GroupNorm, and any activation, that only it reads.
func (r *rewriter) takeGroupNorm(s *rounding) {
	var taken []*op.Node
	producer := func(v *op.Value) *op.Node {
		if n := r.producers[r.root(v)]; n != nil && r.readers[r.root(v)] == 1 {
			taken = append(taken, n)
			return n
		}
		return &op.Node{}
	}
	n, activation := producer(s.Input), op.Identity
	if c, ok := n.Op.(fuse.Chain); ok && len(c.Steps) == 1 && slices.Contains(ops.Activations, c.Steps[0].Func) {
		n, activation = producer(c.Inputs[0]), c.Steps[0].Func
	}
	o, ok := n.Op.(op.GroupNorm)
	if !ok || imagesOf(n.In[0], s.halves.precision) != s.halves.form || slices.ContainsFunc(n.In, func(v *op.Value) bool { return v.State != nil }) {
		return
	}
	s.Input, s.Norm, s.Groups, s.Activation = n.In[0], fuse.Norm{Scale: n.In[1], Shift: n.In[2], Epsilon: o.Epsilon}, o.Groups, activation
	r.nodes = slices.DeleteFunc(r.nodes, func(n *op.Node) bool { return slices.Contains(taken, n) })
	for _, n := range taken {
		r.unstored[n.Out[0]] = true
	}
}

func (r *rewriter) norm(n *op.Node, norm fuse.Norm) step {
	s := &rounding{Normalization: ops.Normalization{Input: n.In[0], Norm: norm}, out: n.Out[0], halves: r.offer(n.Out[0], rowsOf(n.Out[0], half))}
	s.halves.normed = true
	return s
}

// finish works back from the outputs, so that each step knows what is read of its results.
func (r *rewriter) finish() (nodes []*op.Node, unstored map[*op.Value]bool) {
	unstored, needed := r.unstored, map[*op.Value]bool{}
	for _, v := range r.program.Outputs {
		needed[v] = true
	}
	for _, n := range slices.Backward(r.nodes) {
		if _, ok := n.Op.(op.Reshape); ok && !needed[n.Out[0]] {
			unstored[n.Out[0]] = true
			continue
		}
		if s, ok := n.Op.(step); ok {
			for _, v := range n.Out {
				unstored[v] = !needed[v]
			}
			absent := func(v *op.Value) bool { return v == nil }
			n.In, n.Out = slices.DeleteFunc(s.operands(), absent), slices.DeleteFunc(s.results(func(v *op.Value) bool { return needed[v] }), absent)
		}
		for _, v := range n.In {
			needed[v] = true
		}
		nodes = append(nodes, n)
	}
	slices.Reverse(nodes)
	return nodes, unstored
}

// A rounding is an optional norm, whose result has a copy.
type rounding struct {
	ops.Normalization
	images bool
	out    *op.Value // nil unless the norm's result is needed as F32
	halves *halfCopy
}

func (s *rounding) String() string {
	switch {
	case s.Scale == nil:
		return "Round"
	case s.images:
		return "GroupNorm"
	case s.Shift == nil:
		return "RMSNorm"
	}
	return "LayerNorm"
}

func (s *rounding) operands() []*op.Value { return []*op.Value{s.Input, s.Scale, s.Shift} }

func (s *rounding) results(needed func(*op.Value) bool) []*op.Value {
	if !needed(s.out) {
		s.out = nil
	}
	return []*op.Value{s.out, s.halves.value()}
}

func (s *rounding) lower(b launch.Builder) {
	n := s.Normalization
	n.Out, n.Halves, n.Split = launch.Address(b, s.out), s.halves.scaled(b, s.halves.form), s.halves.precision == split
	if s.images {
		n.Images(b)
	} else {
		n.Rows(b)
	}
}
