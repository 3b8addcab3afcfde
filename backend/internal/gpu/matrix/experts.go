package matrix

import (
	"math"
	"slices"

	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/backend/internal/gpu/kernels"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// Experts holds the kernels under kernels/experts, which compute a mixture of experts with
// its routing. A token with one of its experts is an assignment. The assignments of a few tokens are
// multiplied one by one, and those of more are grouped by expert.
var Experts = launch.KernelSet{
	Rules: []fuse.Rule{
		fuse.Only(patterns.RoutedMixture, func(f fuse.Mixture) bool {
			return routable(f.Routing) && f.Router.Weight.Shape[0] == f.Gate.Weight.Shape[0]
		}),
		fuse.Only(patterns.Routing, routable),
		fuse.Mixtures,
	},
	Supports: supportsExperts,
	Lower:    lowerExperts,
}

// staticBytes is a projection's fixed shared memory, rounded up to the alignment of the rest.
const staticBytes = 1024

func supportsExperts(n *op.Node) bool {
	switch n.Op.(type) {
	case fuse.Mixture, fuse.Routing, fuse.LatentInputs:
		return true
	case op.Experts:
		return n.In[op.ExpertsChosen].Shape.Elements() <= maxAxis && !slices.ContainsFunc(n.In[op.ExpertsGate:op.ExpertsDown+1], oddStack)
	case op.HeadLinear:
		return n.In[0].Shape[:2].Elements() <= maxAxis && !oddStack(n.In[1])
	case op.Route:
		return n.In[0].Shape[1] <= maxRouted && n.In[0].Shape[0] <= math.MaxInt32/maxChosen && choosable(fuse.BareRouting(n))
	}
	return false
}

// oddStack reports whether no kernel takes a stack of matrices.
func oddStack(w *op.Value) bool {
	return !packed(w) && w.Type != tensor.F32 || w.Shape[:2].Elements() > maxAxis
}

var (
	unlimited = float32(math.Inf(1))
	geluSlope = float32(math.Sqrt(8 / math.Pi))

	gatings = map[op.Gating]gating{
		op.GateSiLU:     {Slope: 1, Limit: unlimited},
		op.GateGELUTanh: {Slope: geluSlope, Cubic: 0.044715 * geluSlope, Limit: unlimited},
		op.GateReLU:     {Slope: math.MaxFloat32, Limit: unlimited},
		op.GateClamped:  {Slope: op.ClampedSlope, Offset: 1, Limit: op.ClampedLimit},
	}
)

// A mixture is a fuse.Mixture in one bucket.
type mixture struct {
	fuse.Mixture
	router
	assignments int // the bucket's bound
	hiddenSize  int
	hidden      launch.Pointer // the first projection's results
	residual    launch.Pointer // or 0
	unweighed   launch.Pointer // or 0: the results of a shared expert that has a share
}

func lowerExperts(b launch.Builder, n *op.Node) error {
	var m mixture
	switch f := n.Op.(type) {
	case fuse.Routing:
		lowerRouting(b, f)
		return nil
	case op.Route:
		lowerRoute(b, fuse.BareRouting(n))
		return nil
	case op.HeadLinear:
		return lowerHeadLinear(b, n, nil)
	case fuse.LatentInputs:
		return lowerHeadLinear(b, f.Product, &f.LatentPlacement)
	case fuse.Mixture:
		m.Mixture = f
	default:
		m.Mixture = fuse.BareMixture(n)
	}
	m.router = newRouter(b, m.Routing, m.Gate.Weight.Shape[0])
	m.assignments, m.hiddenSize = m.tokens*m.K, m.Gate.Weight.Shape[1]
	m.hidden = b.Scratch(m.assignments * m.hiddenSize * floatBytes)
	m.residual = launch.Address(b, m.Residual)
	if m.Shared != nil {
		if m.Shared.Share != nil {
			m.route.SharedRouter, m.route.SharedLogits = launch.Address(b, m.Shared.Share), b.Scratch(m.tokens*floatBytes)
		}
		if plans, shared, ok := m.planFewAndShared(); ok {
			m.launchFew(plans, &shared)
			return nil
		}
		if err := m.launchShared(); err != nil {
			return err
		}
	}
	if plans, ok := m.planFew(); ok && m.unweighed == 0 {
		m.launchFew(plans, nil)
		return nil
	}
	return m.launchGrouped()
}

// projection describes the products with one weight, or with two of one type.
func (m *mixture) projection(sides int32, out launch.Pointer, each ...fuse.Product) projection {
	shape := each[0].Weight.Shape
	s := projection{Out: out, Gating: gatings[m.Gating], Sides: sides, Rows: int32(shape[len(shape)-2]), Columns: int32(shape.RowLength())}
	for i, p := range each {
		s.Weights[i], s.Biases[i] = weight{Spans: launch.Address(m.builder, p.Weight)}, launch.Address(m.builder, p.Bias)
		if packed(p.Weight) {
			l := newLayout(p.Weight.Type, shape)
			s.Weights[i], s.KTiles = l.at(s.Weights[i].Spans), int32(l.kTiles)
		}
	}
	return s
}

// launchProjection adds a launch with the cost that it has when tokens choose their experts at random.
func (m *mixture) launchProjection(l launch.Launch, each ...fuse.Product) {
	used := 1 - math.Pow(max(1-float64(m.K)/float64(m.experts), 0), float64(m.tokens))
	for _, p := range each {
		l.Module = kernels.ModuleFor(l.Module, p.Weight.Type)
		l.Bytes += int64(used * float64(p.Weight.Bytes()))
		l.Operations += 2 * int64(m.assignments) * int64(m.width) * int64(m.hiddenSize)
	}
	m.builder.Launch(l)
}
