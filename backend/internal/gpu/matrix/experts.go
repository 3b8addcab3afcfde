package matrix

import (
	"fmt"
	"math"
	"slices"

	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/backend/internal/gpu/kernels"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// Experts holds the kernels under kernels/experts, which compute a mixture of experts with
// its routing. A token with one of its experts is a visit. The visits of a few tokens are
// multiplied one by one, and those of more are grouped by expert.
var Experts = launch.Family{
	Rules:    []fuse.Rule{fuse.Only(patterns.RoutedMixture, routable), patterns.Mixture},
	Supports: supportsExperts,
	Lower:    lowerExperts,
}

const (
	// One wave makes a token's choices, and leaves each in a lane.
	maxRouted, maxChosen = 512, 32

	routeModule, routeThreads = "experts/route", 256
	indexBytes                = 4

	// A stage's fixed shared memory, rounded up to the alignment of the rest.
	staticBytes = 1024
)

func routable(f fuse.Mixture) bool {
	return f.Router.Weight.Type == tensor.F32 && f.Router.Weight.Shape[0] == f.Gate.Weight.Shape[0] &&
		f.Router.Weight.Shape[0] <= maxRouted && f.Router.Weight.Shape[1]%4 == 0 && f.K <= maxChosen
}

func supportsExperts(n *op.Node) bool {
	switch n.Op.(type) {
	case fuse.Mixture:
		return true
	case op.Experts:
		return n.In[op.ExpertsChosen].Shape.Elements() <= maxAxis && !slices.ContainsFunc(n.In[op.ExpertsGate:op.ExpertsDown+1], func(w *op.Value) bool {
			return !packed(w) && w.Type != tensor.F32 || w.Shape[:2].Elements() > maxAxis
		})
	}
	return false
}

type choices struct {
	Chosen, Shares, Fault launch.Pointer
	Experts, K            int32
}

type gating struct{ Slope, Cubic, Offset, Limit float32 }

var (
	unlimited = float32(math.Inf(1))
	geluSlope = float32(math.Sqrt(8 / math.Pi))

	gatings = map[op.Gating]gating{
		op.GateSiLU:     {Slope: 1, Limit: unlimited},
		op.GateGELUTanh: {Slope: geluSlope, Cubic: 0.044715 * geluSlope, Limit: unlimited},
		op.GateClamped:  {Slope: op.ClampedSlope, Offset: 1, Limit: op.ClampedLimit},
	}
)

// The values of Sides in stage.cuh.
const (
	plainSide = iota
	bothSides
	upSide
)

type stage struct {
	Weights                     [2]weight
	Biases                      [2]launch.Pointer
	Out                         launch.Pointer
	Gating                      gating
	Sides, Rows, Columns, Slabs int32
}

type routeParams struct {
	In                       input
	Router, Bias, Logits     launch.Pointer
	Parts, PartColumns, Room int32
	Choices                  choices
	Lists                    lists
	Normed, Halves, Scales   launch.Pointer
	Slabs                    int32
}

// A mixture is a fuse.Mixture in one bucket.
type mixture struct {
	fuse.Mixture
	builder launch.Builder
	target  launch.Target
	route   routeParams
	hidden  launch.Pointer // the first stage's results

	tokens, visits       int // the bucket's bounds
	experts, width, deep int // deep is an expert's hidden size
}

var errChoice = fmt.Errorf("an expert: %w", op.ErrIndex)

func lowerExperts(b launch.Builder, n *op.Node) error {
	f, fused := n.Op.(fuse.Mixture)
	if !fused {
		f = fuse.BareMixture(n)
	}
	shape := f.Gate.Weight.Shape
	m := &mixture{Mixture: f, builder: b, target: b.Target(), experts: shape[0], deep: shape[1], width: shape[2]}
	m.route.In, m.tokens = newInput(b, f.Input, f.Norm)
	m.visits = m.tokens * f.K
	m.hidden = b.Scratch(m.visits * m.deep * floatBytes)

	m.route.Choices = choices{Chosen: address(b, f.Chosen), Shares: address(b, f.Shares), Experts: int32(m.experts), K: int32(f.K)}
	if f.Chosen == nil {
		m.route.Choices.Chosen, m.route.Choices.Shares = b.Scratch(m.visits*indexBytes), b.Scratch(m.visits*floatBytes)
	}
	if f.Router != nil {
		m.route.Router, m.route.Bias = address(b, f.Router.Weight), address(b, f.Router.Bias)
	} else {
		m.route.Choices.Fault = b.Fault(errChoice)
	}

	if plans, ok := m.planFew(); ok {
		m.launchFew(plans)
		return nil
	}
	return m.launchGrouped()
}

// stage describes the products with one weight, or with two of one type.
func (m *mixture) stage(sides int32, out launch.Pointer, each ...fuse.Product) stage {
	shape := each[0].Weight.Shape
	s := stage{Out: out, Gating: gatings[m.Gating], Sides: sides, Rows: int32(shape[1]), Columns: int32(shape[2])}
	for i, p := range each {
		s.Weights[i], s.Biases[i] = weight{Spans: address(m.builder, p.Weight)}, address(m.builder, p.Bias)
		if packed(p.Weight) {
			l := newLayout(p.Weight.Type, shape)
			s.Weights[i], s.Slabs = l.at(s.Weights[i].Spans), int32(l.slabs)
		}
	}
	return s
}

// launchStage adds a launch with the cost that it has when tokens choose their experts at random.
func (m *mixture) launchStage(l launch.Launch, each ...fuse.Product) {
	visited := 1 - math.Pow(max(1-float64(m.K)/float64(m.experts), 0), float64(m.tokens))
	for _, p := range each {
		l.Module = kernels.ModuleFor(l.Module, p.Weight.Type)
		l.Bytes += int64(visited * float64(p.Weight.Bytes()))
		l.Operations += 2 * int64(m.visits) * int64(m.width) * int64(m.deep)
	}
	m.builder.Launch(l)
}

// launchScore adds a launch that does the router's product.
func (m *mixture) launchScore(kernel string, grid launch.Grid) {
	m.builder.Launch(launch.Launch{
		Module: routeModule, Kernel: kernel, Grid: grid, Threads: routeThreads, Params: m.route,
		Bytes: int64((m.experts + m.tokens) * m.width * floatBytes), Operations: int64(2 * m.tokens * m.experts * m.width),
	})
}
