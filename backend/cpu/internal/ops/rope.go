package ops

import (
	"math"
	"slices"

	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// cosSin is the op that computes a RoPE's scaled cosines and sines [tokens, 2×pairs]
// from its positions and frequencies, in the order that vec.Rotate takes.
type cosSin struct{ op.RoPE }

func (cosSin) String() string { return "RoPE angles" }

// shareCosSin gives each node that rotates one more operand, its cosSin. The
// layers of a model all rotate alike, so a run computes them once.
func shareCosSin(nodes []*op.Node) (rewritten []*op.Node) {
	type key struct {
		op.RoPE
		positions   *op.Value
		frequencies any // a weight's source, or the value itself
	}
	known := map[key]*op.Value{}
	for _, n := range nodes {
		if rotation := rotationOf(n); rotation != nil {
			positions := rotation.Positions
			k := key{rotation.RoPE, positions, rotation.Frequencies}
			if source := rotation.Frequencies.Source; source != nil {
				k.frequencies = source
			}
			if known[k] == nil {
				shape := tensor.Shape{positions.Shape[0], 2 * rotation.Frequencies.Shape[0]}
				known[k] = &op.Value{Type: tensor.F32, Shape: shape, Dim: positions.Dim}
				in := []*op.Value{positions, rotation.Frequencies}
				rewritten = append(rewritten, &op.Node{Op: cosSin{k.RoPE}, In: in, Out: []*op.Value{known[k]}})
			}
			n = &op.Node{Op: n.Op, In: append(slices.Clip(n.In), known[k]), Out: n.Out}
		}
		rewritten = append(rewritten, n)
	}
	return rewritten
}

func rotationOf(n *op.Node) *fuse.Rotation {
	switch o := n.Op.(type) {
	case op.RoPE:
		return &fuse.Rotation{RoPE: o, Positions: n.In[1], Frequencies: n.In[2]}
	case fuse.QKV:
		return o.Rotation
	}
	return nil
}

// sincosCost is about how many multiply-adds take as long as one math.Sincos.
const sincosCost = 512

func (b builder) cosSin(o cosSin) {
	positions, frequencies, table := b.ints(b.In[0]), b.floats(b.In[1]), b.floats(b.Out[0])
	pairs, scale := b.In[1].Shape[0], float64(o.Scale)
	b.eachRow(b.Out[0].Rows, pairs*sincosCost, func(_, token int) {
		row := rowOf(table, token, 2*pairs)
		for i, frequency := range frequencies[:pairs] {
			first, second := 2*i, 2*i+1
			if o.Halves {
				first, second = i, i+pairs
			}
			sin, cos := math.Sincos(float64(positions[token]) * float64(frequency))
			row[first], row[second] = float32(cos*scale), float32(sin*scale)
		}
	})
}

// rotator returns the function that rotates one head of a token, in place or not.
func (b builder) rotator(o op.RoPE) func(dst, head []float32, token int) {
	shared := b.In[len(b.In)-1]
	table, n := b.floats(shared), shared.Shape[1]
	return func(dst, head []float32, token int) {
		b.k.Rotate(dst, head, rowOf(table, token, n), o.Halves)
		copy(dst[n:], head[n:])
	}
}

func (b builder) rope(o op.RoPE) {
	x, out, rotate := b.floats(b.In[0]), b.floats(b.Out[0]), b.rotator(o)
	heads, size := b.In[0].Shape[1], b.In[0].Shape[2]
	b.eachRow(b.In[0].Rows, size, func(_, head int) { rotate(rowOf(out, head, size), rowOf(x, head, size), head/heads) })
}

// FinishQKV adds the step that completes a [fuse.QKV] from its three products:
// it normalizes and rotates their heads in place, and writes the cache.
func FinishQKV(sb *step.Builder, n *op.Node, q, k, v []float32) {
	b, o := newBuilder(sb, n), n.Op.(fuse.QKV)
	b.name = "RoPE+CacheWrite"
	kvHeads, size := o.Cache.Shape[3], o.Cache.Shape[4]
	group := o.Queries.Shape[1] / kvHeads
	finisher := func(norm *fuse.Norm) func(head []float32, token int) {
		var weight []float32
		if norm != nil {
			weight = b.floats(norm.Scale)
		}
		var rotate func(dst, head []float32, token int)
		if o.Rotation != nil {
			rotate = b.rotator(o.Rotation.RoPE)
		}
		return func(head []float32, token int) {
			if norm != nil {
				b.k.RMSNorm(head, head, weight, norm.Epsilon)
			}
			if rotate != nil {
				rotate(head, head, token)
			}
		}
	}
	finishQuery, finishKey := finisher(o.QNorm), finisher(o.KNorm)
	w := b.cacheWriter(o.Cache, o.Sequences, o.Positions, o.Table)
	b.eachRow(w.heads(o.Queries), (group+2)*size, func(worker, row int) {
		token := row / kvHeads
		for head := range group {
			finishQuery(rowOf(q, row*group+head, size), token)
		}
		finishKey(rowOf(k, row, size), token)
		w.write(worker, row, rowOf(k, row, size), rowOf(v, row, size))
	})
}
