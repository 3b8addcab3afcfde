package matrix

import (
	"errors"
	"fmt"
	"math"

	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
)

// A bandKernel is the shape of a kernel that does a stage.
type bandKernel struct {
	name          string
	visits, waves int // the most in a band and in a block
	resident      int // blocks whose registers fit a multiprocessor
}

var (
	narrowBands = bandKernel{"grouped_narrow", 16, 4, 4}
	wideBands   = bandKernel{"grouped", 64, 8, 1}
	hopperBands = bandKernel{"grouped", 64, 8, 2}
)

// A stageInput holds the rows that a stage multiplies, in the forms that its weights need.
type stageInput struct {
	floats, halves, scales launch.Pointer
	rowVisits              int
	slabs                  int32 // in a row of halves
}

func (m *mixture) launchGrouped() error {
	b, capacity := m.builder, m.visits
	if m.Router.Weight != nil {
		capacity = m.tokens // a router never chooses an expert twice
		m.score()
	}
	m.route.Lists = lists{b.Counters(m.experts), b.Scratch(m.experts * capacity * indexBytes), int32(m.experts), int32(capacity)}

	x := m.narrow("enlist", m.route, m.tokens, m.Gate, m.Up)
	x.rowVisits = m.K
	if packed(m.Gate.Weight) && m.Gate.Weight.Type == m.Up.Weight.Type {
		if err := m.multiply(x, bothSides, m.hidden, m.Gate, m.Up); err != nil {
			return err
		}
	} else if err := errors.Join(m.multiply(x, plainSide, m.hidden, m.Gate), m.multiply(x, upSide, m.hidden, m.Up)); err != nil {
		return err
	}

	hidden := stageInput{floats: m.hidden}
	if packed(m.Down.Weight) {
		hidden = m.narrow("narrow", routeParams{In: input{Data: m.hidden, Tokens: m.route.In.Tokens.Times(m.K), Columns: int32(m.hiddenSize)}}, m.visits, m.Down)
	}
	hidden.rowVisits = 1
	results := b.Scratch(m.visits * m.width * floatBytes)
	if err := m.multiply(hidden, plainSide, results, m.Down); err != nil {
		return err
	}
	b.Launch(launch.Launch{
		Module: routeModule, Kernel: "blend", Grid: launch.Grid{m.tokens, min(launch.Blocks(m.width, 4*routeThreads), math.MaxUint16)}, Threads: routeThreads,
		Params: blendParams{results, m.route.Choices.Shares, address(b, m.Residual), address(b, m.Output), m.route.Lists, m.route.In.Tokens, int32(m.K), int32(m.width)},
		Bytes:  int64((m.visits + m.tokens) * m.width * floatBytes),
	})
	return nil
}

// narrow launches a kernel that gets each of some rows ready for the given products.
func (m *mixture) narrow(kernel string, p routeParams, rows int, each ...fuse.Product) stageInput {
	columns := int(p.In.Columns)
	in := stageInput{floats: p.In.Data}
	for _, product := range each {
		if w := product.Weight; packed(w) {
			p.Slabs = max(p.Slabs, int32(newLayout(w.Type, w.Shape).slabs))
		} else if p.In.Norm != 0 && p.Normed == 0 {
			p.Normed = m.builder.Scratch(rows * columns * floatBytes)
			in.floats = p.Normed
		}
	}
	if p.Slabs > 0 {
		p.Halves, p.Scales = m.builder.Scratch(rows*int(p.Slabs)*slabColumns*halfBytes), m.builder.Scratch(rows*floatBytes)
	}
	in.halves, in.scales, in.slabs = p.Halves, p.Scales, p.Slabs
	m.builder.Launch(launch.Launch{
		Module: routeModule, Kernel: kernel, Grid: launch.Grid{rows}, Params: p,
		Threads: min(roundUp(launch.Blocks(columns, 8), m.target.Wave), routeThreads),
		Bytes:   int64(rows * columns * (floatBytes + halfBytes)),
	})
	return in
}

// multiply launches a block for each patch of each band that there can be.
func (m *mixture) multiply(in stageInput, sides int32, out launch.Pointer, each ...fuse.Product) error {
	p := bandParams{Stage: m.stage(sides, out, each...), Lists: m.route.Lists, In: in.halves, Scales: in.scales, RowVisits: int32(in.rowVisits), RowSlabs: in.slabs}
	w, rows := each[0].Weight, int(p.Stage.Rows)
	if rows%tileRows != 0 && packed(w) {
		rows += tileRows - 1 // an expert may begin inside a tile
	}
	module, kernel, patchRows, shared := "experts/grouped", wideBands, 0, 0
	switch {
	case !packed(w):
		module, kernel.name, p.In, patchRows = routeModule, "single", in.floats, singleTile
	case m.target.Wavefront > 0:
		module, patchRows = "amd/experts", kernel.waves*tileRows/len(each)
	default:
		if kernel, shared = planBands(m.target, newLayout(w.Type, w.Shape), m.visits/m.experts); shared == 0 {
			return fmt.Errorf("%d bytes of shared memory are too few for a mixture of experts", m.target.SharedBytes)
		}
		patchRows = 2 * kernel.waves * tileRows / len(each)
	}
	patches, visited := launch.Blocks(rows, patchRows), min(m.experts, m.visits)
	p.Patches, p.SharedBytes = int32(patches), int32(shared)
	m.launchStage(launch.Launch{
		Module: module, Kernel: kernel.name, Grid: launch.Grid{patches * (visited + (m.visits-visited)/kernel.visits)},
		Threads: kernel.waves * m.target.Wave, Shared: shared, Params: p,
	}, each...)
	return nil
}

// planBands chooses the kernel for experts that have so many visits on average, and gives
// it shared memory, or none if the card has too little.
func planBands(target launch.Target, l layout, visits int) (k bandKernel, shared int) {
	if shared = narrowBands.fit(target, l); shared > 0 && 2*visits <= narrowBands.visits {
		return narrowBands, shared
	}
	if target.Arch >= hopper {
		return hopperBands, hopperBands.fit(target, l)
	}
	for k = wideBands; k.waves > 1 && k.fit(target, l) == 0; {
		k.waves /= 2
	}
	return k, k.fit(target, l)
}

// fit returns the shared memory with which the most blocks are resident. Each needs a ring
// of two places at least, and in the end room for its sums.
func (k bandKernel) fit(target launch.Target, l layout) int {
	place, sums := k.visits*slabColumns*halfBytes+2*k.waves*l.stagedBytes, k.visits*(2*k.waves*tileRows+4)*floatBytes
	for blocks := k.resident; blocks > 0; blocks-- {
		if share := (target.SharedBytes+reservedBytes)/blocks/reservedBytes*reservedBytes - reservedBytes - staticBytes; share >= max(2*place, sums) {
			return min(share, max(maxDepth*place, sums))
		}
	}
	return 0
}
