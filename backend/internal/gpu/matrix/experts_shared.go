package matrix

import (
	"errors"
	"math"

	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/backend/internal/gpu/kernels"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// weighable reports whether score_few can compute the shared expert's share.
func weighable(f fuse.Mixture) bool {
	return f.Shared.Share.Type == tensor.F32 && f.Input.Shape.Elements()/f.Input.Shape.RowLength() <= math.MaxUint16
}

// launchShared computes the shared expert as any other network. Without a share, its result becomes the residual.
func (m *mixture) launchShared() error {
	b, s := m.builder, m.Shared
	hidden, out := b.Scratch(m.tokens*s.Down.Weight.Shape[1]*floatBytes), b.Scratch(m.tokens*m.width*floatBytes)
	first, second := newJob(b, m.Input, m.Norm, s.Gate, s.Up), newScratchJob(b, hidden, m.route.In.Tokens, m.tokens, s.Down.Weight, out)
	first.Gated, first.Activation, first.Each[0].Out = 1, int32(op.SiLU), hidden
	if s.Share == nil {
		second.Residual, m.residual = m.residual, out
	} else {
		alone := m.route
		alone.Choices.Experts, m.unweighed = 0, out
		b.Launch(launch.Launch{Module: routeModule, Kernel: "score_few", Grid: launch.Grid{1, m.tokens}, Threads: routeThreads, Params: alone})
	}
	return errors.Join(first.multiply(), second.multiply())
}

// planFewAndShared reports whether the shared expert of one token fits into the launches of the others, and
// how. The launches share a multiprocessor's shared memory and registers, so that they overlap.
// Several tokens each read it for themselves if it has a share, which would take yet another launch.
func (m *mixture) planFewAndShared() (routed, shared [2]fewPlan, ok bool) {
	layoutOf := func(p fuse.Product) layout { return newLayout(p.Weight.Type, p.Weight.Shape) }
	size, places := m.Shared.Down.Weight.Shape[1], m.target.Multiprocessors
	if m.tokens != 1 && (m.Shared.Share == nil || !m.sparse()) || !m.suitsFew() || size%tileRows != 0 {
		return routed, shared, false
	}
	// With a little over half, two blocks of the first cannot crowd onto one multiprocessor.
	half := (m.target.SharedBytes-reservedBytes)/2 - staticBytes
	firstBytes, bytes := half+2*reservedBytes, half-2*reservedBytes
	routedTiles, sharedTiles := m.K*m.hiddenSize/tileRows, size/tileRows
	waves, depth := fewWaves/2, maxStages
	each := min(launch.Blocks(routedTiles+sharedTiles, max(places-1, 1)), waves/2)
	if m.tokens > 1 {
		waves, depth, each, places = smallWaves, smallDepth, smallTiles, 0
	}
	var fits [4]bool

	// In the second projection the shared expert counts as so many of the others.
	like := launch.Blocks(size, m.hiddenSize)
	sourceWaves, sourceBytes := max(waves/(m.K+like), 1), bytes/(m.K+like)
	routed[1], fits[2] = fitFew(layoutOf(m.Down), 1, m.K, m.K*sourceWaves, depth, m.K*sourceBytes, false)
	shared[1], fits[3] = fitFew(layoutOf(m.Shared.Down), 1, 1, like*sourceWaves, depth, like*sourceBytes, false)
	routed[1].blocks = m.width / tileRows

	if m.tokens == 1 {
		waves = max(waves, fewWaves-routed[1].waves-shared[1].waves)
	}
	routed[0], fits[0] = fitFew(layoutOf(m.Gate), each, 2, waves, depth, firstBytes, true)
	shared[0], fits[1] = fitFew(layoutOf(m.Shared.Gate), each, 2, waves, depth, firstBytes, true)
	routed[0].blocks = launch.Blocks(routedTiles, each)
	shared[0].blocks = max(launch.Blocks(sharedTiles, each), places-routed[0].blocks) // as in planFew
	if routed[0].blocks+shared[0].blocks == places {
		routed[0].shared = firstBytes
	}
	return routed, shared, fits == [4]bool{true, true, true, true} && routed[0].waves == shared[0].waves && routed[1].waves+shared[1].waves <= fewWaves
}

// addShared gives the shared expert blocks of its own in the first launch, and waves in the second.
func (m *mixture) addShared(first, second *launch.Launch, plans [2]fewPlan, in launch.Pointer) {
	s := m.Shared
	hidden := m.builder.Scratch(m.tokens * s.Down.Weight.Shape[1] * floatBytes)
	describe := func(l *launch.Launch, p fewParams, sides int32, in, out launch.Pointer, each ...fuse.Product) fewAndSharedParams {
		p.Projection, p.Choices.K, p.In, p.Tokens = m.projection(sides, out, each...), 1, in, m.route.In.Tokens
		p.Projection.Gating, p.Logits = gatings[op.GateSiLU], m.route.SharedLogits
		for _, product := range each {
			l.Module = kernels.ModuleFor(l.Module, product.Weight.Type)
			l.Bytes, l.Operations = l.Bytes+product.Weight.Bytes(), l.Operations+2*int64(product.Weight.Shape.Elements())
		}
		both := l.Params.(fewAndSharedParams)
		both.Each[1] = p
		return both
	}

	p := describe(first, plans[0].fewParams, bothSides, in, hidden, s.Gate, s.Up)
	p.FirstShared = int32(first.Grid[0])
	first.Params, first.Grid[0], first.Shared = p, first.Grid[0]+plans[0].blocks, max(first.Shared, plans[0].shared)

	// The shared expert's sums follow the others' directly, and then come its rings and its input.
	p = describe(second, plans[1].fewParams, plainSide, hidden, 0, s.Down)
	own, sums := &p.Each[1], int32(plans[1].waves*tileRows*floatBytes)
	own.SumsAt, own.RingsAt = int32(second.Shared), int32(second.Shared)+sums
	own.InputAt += own.RingsAt
	p.FirstShared, p.Each[0].SummedWaves = p.Each[0].TileWaves, p.Each[0].TileWaves+own.TileWaves
	second.Params, second.Threads, second.Shared = p, second.Threads+plans[1].waves*m.target.Wave, second.Shared+plans[1].shared
}
