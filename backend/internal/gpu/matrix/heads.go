package matrix

import (
	"math"

	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/backend/internal/gpu/kernels"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/backend/internal/gpu/ops"
	"github.com/heddle/heddle/internal/op"
)

// Up to so many tokens each read a head's matrix for themselves, most from the second-level cache.
const maxFewHeadTokens = 8

// lowerHeadLinear also does a placement of the same tokens, if it is given one.
func lowerHeadLinear(b launch.Builder, n *op.Node, placement *fuse.LatentPlacement) error {
	x, w := n.In[0], n.In[1]
	tokens, l := b.Tensor(x).Shape[0], w.Shape
	p := headsParams{In: launch.Address(b, x), Out: launch.Address(b, n.Out[0]), Tokens: b.Tensor(x).Leading, Heads: int32(l[0]), Rows: int32(l[1]), Columns: int32(l[2])}
	if placement != nil {
		p.Placement = ops.NewLatentPlacement(b, *placement)
	}
	if tokens <= maxFewHeadTokens && launchFewHeads(b, p, w, tokens) {
		return nil
	}
	if placement != nil {
		ops.PlaceLatents(b, p.Placement, tokens)
	}
	return launchGroupedHeads(b, n)
}

// launchFewHeads reports whether its kernel takes the weight.
func launchFewHeads(b launch.Builder, p headsParams, w *op.Value, tokens int) bool {
	if !packed(w) || p.Rows%tileRows != 0 || p.Columns%4 != 0 || p.Heads >= math.MaxUint16 {
		return false
	}
	l := newLayout(w.Type, w.Shape)
	depth := min(l.tileSpans(), maxStages)
	shared := headWaves*depth*l.spanBytes + l.kTiles*roundedBytes
	if shared > b.Target().SharedBytes-staticBytes {
		return false
	}
	p.Weight, p.KTiles, p.Depth = l.at(launch.Address(b, w)), int32(l.kTiles), int32(depth)
	b.Launch(launch.Launch{
		Module: kernels.ModuleFor("experts/heads", w.Type), Kernel: "multiply_heads", Threads: headWaves * b.Target().Wave, Shared: shared, Params: p,
		Grid:  launch.Grid{launch.Blocks(int(p.Rows), headWaves*tileRows), int(p.Heads + launch.Flag(p.Placement.Cache != 0)), tokens},
		Bytes: w.Bytes(), Operations: 2 * int64(tokens) * int64(w.Shape.Elements()),
	})
	return true
}

// launchGroupedHeads uses the second projection of a mixture, in which the heads are the
// experts, and each head of a token is an assignment.
func launchGroupedHeads(b launch.Builder, n *op.Node) error {
	x, w, out := n.In[0], fuse.Product{Weight: n.In[1]}, launch.Address(b, n.Out[0])
	heads := w.Weight.Shape[0]
	m := mixture{router: router{builder: b, target: b.Target(), experts: heads, width: w.Weight.Shape[1]}, hiddenSize: w.Weight.Shape[2]}
	m.route.In, m.assignments = newInput(b, x, nil)
	m.tokens, m.K = m.assignments/heads, heads

	type key struct {
		tokens       *op.Dim
		bound, heads int
	}
	within := func(memory launch.Pointer) buckets {
		return buckets{memory, memory.Add(heads * indexBytes), int32(heads), int32(m.tokens)}
	}
	m.route.Buckets = within(b.Once(key{x.Dim, m.tokens, heads}, (heads+m.assignments)*indexBytes, func(memory launch.Pointer) {
		b.Launch(launch.Launch{Module: routeModule, Kernel: "list_heads", Grid: launch.Grid{heads}, Threads: routeThreads, Params: listHeadsParams{within(memory), b.Tensor(x).Leading}})
	}))
	in := projectionInput{floats: m.route.In.Data}
	if packed(w.Weight) {
		in = m.narrow("narrow", routeParams{In: m.route.In}, m.assignments, w)
	}
	in.rowAssignments = 1
	return m.multiply(in, plainSide, out, w)
}
