package matrix

import (
	"fmt"
	"math"

	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

const (
	routeModule = "experts/route"

	// One wave makes a token's choices, and leaves each in a lane.
	maxChosen = 32

	// The side of a tile of the router's product, and of a projection's with F32 weights.
	singleTile = 64

	indexBytes = 4
)

func routable(f fuse.Routing) bool {
	w := f.Router.Weight
	return w.Type == tensor.F32 && w.Shape[0] <= maxRouted && w.Shape[1]%4 == 0 && w.Shape[1] <= maxAxis && choosable(f) &&
		f.Input.Shape.Elements()/w.Shape[1] <= math.MaxInt32/maxChosen
}

// choosable reports whether one wave can make a token's choices.
func choosable(f fuse.Routing) bool {
	return f.K <= maxChosen && (f.Route == nil || f.Route.Groups <= maxChosen)
}

// A router is a fuse.Routing in one bucket. If that has no weight, the choices are given.
type router struct {
	builder launch.Builder
	target  launch.Target
	route   routeParams

	tokens, experts, width int // tokens is the bucket's bound
}

var errChoice = fmt.Errorf("an expert: %w", op.ErrIndex)

func newRouter(b launch.Builder, f fuse.Routing, experts int) router {
	r := router{builder: b, target: b.Target(), experts: experts, width: f.Input.Shape.RowLength()}
	r.route.In, r.tokens = newInput(b, f.Input, f.Norm)
	r.route.Router, r.route.Bias = launch.Address(b, f.Router.Weight), launch.Address(b, f.Router.Bias)
	c := choices{Chosen: launch.Address(b, f.Chosen), Shares: launch.Address(b, f.Shares), Experts: int32(experts), K: int32(f.K)}
	if f.Chosen == nil {
		c.Chosen, c.Shares = b.Scratch(r.tokens*f.K*indexBytes), b.Scratch(r.tokens*f.K*floatBytes)
	}
	if o := f.Route; o != nil {
		c.Scoring = scoring{
			launch.Address(b, f.ScoreBias), launch.Flag(o.Sigmoid), launch.Flag(o.Normalize), int32(o.Groups), int32(o.ChosenGroups), o.Scale, op.RouteEpsilon,
		}
	} else if f.Router.Weight == nil {
		c.Fault = b.Fault(errChoice)
	}
	r.route.Choices = c
	return r
}

// lowerRouting makes choices for experts that are elsewhere, or that see another input.
func lowerRouting(b launch.Builder, f fuse.Routing) {
	// Up to here, reading the router again for each token beats a tile that is mostly empty.
	const mostFew = 8

	r := newRouter(b, f, f.Router.Weight.Shape[0])
	if r.tokens <= mostFew {
		r.scoreFew()
		r.route.In.Norm, r.route.Bias = 0, 0 // which are in the logits already
	} else {
		r.score()
	}
	if r.route.In.Norm == 0 {
		r.route.In.Columns = 0 // nothing more is wanted of the input
	}
	r.choose()
}

// lowerRoute makes choices from logits that another op has computed.
func lowerRoute(b launch.Builder, f fuse.Routing) {
	r := newRouter(b, f, f.Input.Shape[1])
	r.route.Logits, r.route.Router, r.route.Parts, r.route.In.Columns = r.route.In.Data, r.route.In.Data, 1, 0
	r.choose()
}

// choose makes the choices and fills no buckets.
func (r *router) choose() {
	r.builder.Launch(launch.Launch{Module: routeModule, Kernel: r.bucketKernel(), Grid: launch.Grid{r.tokens}, Threads: routeThreads, Params: r.route})
}

func (r *router) bucketKernel() string {
	if r.route.Choices.Scoring.Groups > 0 {
		return "bucket_scored"
	}
	return "bucket"
}

// scoreFew computes finished logits, and the normed tokens if they are wanted.
func (r *router) scoreFew() {
	blocks := r.experts
	if r.route.SharedRouter != 0 {
		blocks++
	}
	if r.route.Normed != 0 {
		blocks++
	}
	r.launchScore("score_few", 1, launch.Grid{blocks, r.tokens})
}

// score cuts the router's columns into enough parts to fill the card.
func (r *router) score() {
	// More parts than the most take longer to add up than they save.
	const residentBlocks, mostParts = 2, 32

	down, across := launch.Blocks(r.tokens, singleTile), launch.Blocks(r.experts, singleTile)
	parts := min(max(residentBlocks*r.target.Multiprocessors/(down*across), 1), mostParts)
	columns := launch.RoundUp(launch.Blocks(r.width, parts), singleTile)
	parts, r.route.PartColumns = launch.Blocks(r.width, columns), int32(columns)
	r.launchScore("score", parts, launch.Grid{down, across, parts})
}

func (r *router) launchScore(kernel string, parts int, grid launch.Grid) {
	r.route.Logits, r.route.Parts, r.route.Room = r.builder.Scratch(parts*r.tokens*r.experts*floatBytes), int32(parts), int32(r.tokens)
	r.builder.Launch(launch.Launch{
		Module: routeModule, Kernel: kernel, Grid: grid, Threads: routeThreads, Params: r.route,
		Bytes: int64((r.experts + r.tokens) * r.width * floatBytes), Operations: int64(2 * r.tokens * r.experts * r.width),
	})
}
