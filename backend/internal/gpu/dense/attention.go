package dense

import (
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/backend/internal/gpu/ops"
	"github.com/heddle/heddle/internal/op"
)

// An attention is an [op.Attention] or an [op.LocalAttention] with F16 operands.
type attention struct {
	node   *op.Node
	inputs [3]*halfCopy // nil where the operand is read as F32
	out    *halfCopy
}

func (r *rewriter) attention(n *op.Node) step {
	if r.program.Precision != op.PrecisionHalf || !ops.RoundsAttention(r.target, n) {
		return nil
	}
	s := &attention{node: n}
	r.changed = true
	if !ops.TakesHalves(r.target, n) {
		return s
	}
	for i := range s.inputs {
		for _, t := range r.copies[r.root(n.In[i])] {
			if t.flat() && t.origin().normed {
				t.origin().shared, s.inputs[i] = true, t.take()
			}
		}
	}
	// The result is a mean of the values, so it has their range. The kernel writes it in one type only.
	if values, y := s.inputs[2], n.Out[0]; values != nil && (values.table != nil || values.alias != nil) && r.readers[y] == 1 {
		s.out = r.offer(y, rowsOf(y, half))
		s.out.input, s.out.alias = values, values
	}
	return s
}

func (*attention) String() string { return "Attention" }

func (s *attention) operands() []*op.Value {
	in := append([]*op.Value(nil), s.node.In...)
	for i, t := range s.inputs {
		if t != nil {
			in[i] = t.memory
		}
	}
	return in
}

func (s *attention) results(func(*op.Value) bool) []*op.Value {
	if s.out.value() != nil {
		return []*op.Value{s.out.memory}
	}
	return []*op.Value{s.node.Out[0]}
}

func (s *attention) lower(b launch.Builder) {
	var in [3]ops.Halves
	for i, t := range s.inputs {
		if t != nil {
			in[i] = ops.Halves{Data: launch.Address(b, t.memory), Scale: t.rangesAt(b)}
		}
	}
	ops.HalfAttention(b, s.node, in[0], in[1], in[2], launch.Address(b, s.out.value()))
}
