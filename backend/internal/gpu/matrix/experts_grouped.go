package matrix

import (
	"errors"
	"fmt"
	"math"

	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
)

// A groupedKernel is the shape of a kernel that does a projection.
type groupedKernel struct {
	name               string
	assignments, waves int // the most in an M tile and in a block
	resident           int // blocks whose registers fit a multiprocessor
}

var (
	narrowGrouped = groupedKernel{"grouped_narrow", 16, 4, 4}
	wideGrouped   = groupedKernel{"grouped", 64, 8, 1}
	hopperGrouped = groupedKernel{"grouped", 64, 8, 2}
)

// A projectionInput holds the rows that a projection multiplies, in the forms that its weights need.
type projectionInput struct {
	floats, halves, scales launch.Pointer
	rowAssignments         int
	kTiles                 int32 // in a row of halves
}

func (m *mixture) launchGrouped() error {
	b, capacity := m.builder, m.assignments
	if m.Router.Weight != nil {
		capacity = m.tokens // a router never chooses an expert twice
		m.score()
	}
	m.route.Buckets = buckets{b.Counters(m.experts), b.Scratch(m.experts * capacity * indexBytes), int32(m.experts), int32(capacity)}

	x := m.narrow(m.bucketKernel(), m.route, m.tokens, m.Gate, m.Up)
	x.rowAssignments = m.K
	var err error
	switch gate, up := m.Gate.Weight, m.Up.Weight; {
	case !packed(gate) || gate.Type != up.Type:
		err = errors.Join(m.multiply(x, plainSide, m.hidden, m.Gate), m.multiply(x, upSide, m.hidden, m.Up))
	case gate.Source == up.Source && m.Gate.Bias == nil:
		err = m.multiply(x, twiceSide, m.hidden, m.Gate)
	default:
		err = m.multiply(x, bothSides, m.hidden, m.Gate, m.Up)
	}
	if err != nil {
		return err
	}

	hidden := projectionInput{floats: m.hidden}
	if packed(m.Down.Weight) {
		hidden = m.narrow("narrow", routeParams{In: input{Data: m.hidden, Tokens: m.route.In.Tokens.Times(m.K), Columns: int32(m.hiddenSize)}}, m.assignments, m.Down)
	}
	hidden.rowAssignments = 1
	results := b.Scratch(m.assignments * m.width * floatBytes)
	if err := m.multiply(hidden, plainSide, results, m.Down); err != nil {
		return err
	}
	b.Launch(launch.Launch{
		Module: routeModule, Kernel: "combine", Grid: launch.Grid{m.tokens, min(launch.Blocks(m.width, 4*routeThreads), math.MaxUint16)}, Threads: routeThreads,
		Params: combineParams{results, m.route.Choices.Shares, m.unweighed, m.route.SharedLogits, m.residual, launch.Address(b, m.Output), m.route.Buckets, m.route.In.Tokens, int32(m.K), int32(m.width)},
		Bytes:  int64((m.assignments + m.tokens) * m.width * floatBytes),
	})
	return nil
}

// narrow launches a kernel that gets each of some rows ready for the given products.
func (m *mixture) narrow(kernel string, p routeParams, rows int, each ...fuse.Product) projectionInput {
	columns := int(p.In.Columns)
	in := projectionInput{floats: p.In.Data}
	for _, product := range each {
		if w := product.Weight; packed(w) {
			p.KTiles = max(p.KTiles, int32(newLayout(w.Type, w.Shape).kTiles))
		} else if p.In.Norm != 0 && p.Normed == 0 {
			p.Normed = m.builder.Scratch(rows * columns * floatBytes)
			in.floats = p.Normed
		}
	}
	if p.KTiles > 0 {
		p.Halves, p.Scales = m.builder.Scratch(rows*int(p.KTiles)*kTileColumns*halfBytes), m.builder.Scratch(rows*floatBytes)
	}
	in.halves, in.scales, in.kTiles = p.Halves, p.Scales, p.KTiles
	m.builder.Launch(launch.Launch{
		Module: routeModule, Kernel: kernel, Grid: launch.Grid{rows}, Params: p,
		Threads: min(launch.RoundUp(launch.Blocks(columns, 8), m.target.Wave), routeThreads),
		Bytes:   int64(rows * columns * (floatBytes + halfBytes)),
	})
	return in
}

// multiply launches a block for each N tile of each M tile that there can be.
func (m *mixture) multiply(in projectionInput, sides int32, out launch.Pointer, each ...fuse.Product) error {
	p := groupedParams{Projection: m.projection(sides, out, each...), Buckets: m.route.Buckets, In: in.halves, Scales: in.scales, RowAssignments: int32(in.rowAssignments), RowKTiles: in.kTiles}
	w, rows := each[0].Weight, int(p.Projection.Rows)
	if rows%tileRows != 0 && packed(w) {
		rows += tileRows - 1 // an expert may begin inside a tile
	}
	module, kernel, nTileRows, shared := "experts/grouped", wideGrouped, 0, 0
	switch {
	case !packed(w):
		module, kernel.name, p.In, nTileRows = routeModule, "single", in.floats, singleTile
	case m.target.Wavefront > 0:
		module, nTileRows = "amd/experts", kernel.waves*tileRows/len(each)
	default:
		if kernel, shared = planGrouped(m.target, newLayout(w.Type, w.Shape), m.assignments/m.experts); shared == 0 {
			return fmt.Errorf("%d bytes of shared memory are too few for a mixture of experts", m.target.SharedBytes)
		}
		nTileRows = 2 * kernel.waves * tileRows / len(each)
	}
	nTiles, used := launch.Blocks(rows, nTileRows), min(m.experts, m.assignments)
	p.NTiles, p.SharedBytes = int32(nTiles), int32(shared)
	m.launchProjection(launch.Launch{
		Module: module, Kernel: kernel.name, Grid: launch.Grid{nTiles * (used + (m.assignments-used)/kernel.assignments)},
		Threads: kernel.waves * m.target.Wave, Shared: shared, Params: p,
	}, each...)
	return nil
}

// planGrouped chooses the kernel for experts that have so many assignments on average, and gives
// it shared memory, or none if the card has too little.
func planGrouped(target launch.Target, l layout, assignments int) (k groupedKernel, shared int) {
	if shared = narrowGrouped.fit(target, l); shared > 0 && 2*assignments <= narrowGrouped.assignments {
		return narrowGrouped, shared
	}
	if target.Arch >= hopper {
		return hopperGrouped, hopperGrouped.fit(target, l)
	}
	for k = wideGrouped; k.waves > 1 && k.fit(target, l) == 0; {
		k.waves /= 2
	}
	return k, k.fit(target, l)
}

// fit returns the shared memory with which the most blocks are resident. Each needs a ring
// of two stages at least, and in the end room for its sums.
func (k groupedKernel) fit(target launch.Target, l layout) int {
	stage, sums := k.assignments*kTileColumns*halfBytes+2*k.waves*l.stagedBytes, k.assignments*(2*k.waves*tileRows+4)*floatBytes
	for blocks := k.resident; blocks > 0; blocks-- {
		if share := (target.SharedBytes+reservedBytes)/blocks/reservedBytes*reservedBytes - reservedBytes - staticBytes; share >= max(2*stage, sums) {
			return min(share, max(maxStages*stage, sums))
		}
	}
	return 0
}
