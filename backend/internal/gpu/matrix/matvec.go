package matrix

import (
	"math/bits"

	"github.com/heddle/heddle/backend/internal/gpu/kernels"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
)

const (
	// A wave with this many spans has a long job.
	longRun = 5

	// A wave's ring has about this much. Deeper ones make other loads queue behind them.
	ringBytes = 6800

	// Each block reserves this much shared memory besides its own.
	reservedBytes = 1024
)

type matvecPlan struct {
	params         matvecParams
	blocks, shared int
}

// planMatvec reports whether matvec can do the job, and how.
func (j *job) planMatvec() (matvecPlan, bool) {
	if j.tokens > matvecTokens || j.input.Columns%4 != 0 {
		return matvecPlan{}, false
	}
	// In half of the shared memory, two blocks fit a multiprocessor. A long job takes
	// both places, since 16 waves keep up with memory and 8 barely do. A short one
	// leaves the second to the next launch, which then fills its rings early.
	half, spans := (j.target.SharedBytes-reservedBytes)/2, 0
	for _, l := range j.layouts {
		if kernels.Common(l.typ) {
			spans += l.tiles * l.tileSpans()
		} else {
			spans += l.tiles * l.kTiles // unpacking limits these, and more waves hide its waits
		}
	}
	if spans >= longRun*matvecWaves*j.target.Multiprocessors {
		if m, ok := j.fitMatvec(2*j.target.Multiprocessors, half); ok {
			return m, true
		}
	}
	if m, ok := j.fitMatvec(j.target.Multiprocessors, half); ok {
		return m, true
	}
	return j.fitMatvec(j.target.Multiprocessors, j.target.SharedBytes)
}

// matvecTiles returns the tiles of a block: as few as fill the places in whole
// rounds, while a thread still has two results at most.
func (j *job) matvecTiles(places, room int) int {
	most, all := matvecWaves*j.target.Wave/(room*tileRows/2), 0
	for _, l := range j.results() {
		all += l.tiles
	}
	slots := launch.RoundUp(launch.Blocks(all, most), places)
	tiles := launch.Blocks(all, slots)
	for ; tiles < most; tiles++ {
		if _, blocks := j.assignBlocks(tiles); blocks <= max(slots, len(j.results())) {
			break
		}
	}
	if j.tilePairs {
		tiles += tiles % 2
	}
	return tiles
}

// fitMatvec lays out shared memory, where the rings get what the rest leaves.
func (j *job) fitMatvec(places, budget int) (m matvecPlan, ok bool) {
	// Two tokens' halves then lie in different banks.
	const tokenPadding = 64

	tokenBits := bits.Len(uint(j.tokens - 1))
	room, kTiles := 1<<tokenBits, int(j.KTiles)
	tiles, tokenBytes := j.matvecTiles(places, room), kTiles*kTileColumns*halfBytes+tokenPadding
	p := &m.params
	p.In, p.BlockTiles, p.TokenBits, p.TokenBytes = j.input, int32(tiles), int32(tokenBits), int32(tokenBytes)
	p.Products, m.blocks = j.assignBlocks(tiles)

	// Each block rounds all the tokens. With several, doing so in round after round
	// of blocks costs more than gemm's extra launches.
	if j.tokens > 2 && m.blocks > places {
		return m, false
	}

	for _, l := range j.layouts {
		p.RingsAt = max(p.RingsAt, int32(kernels.FormatOf(l.typ).Codebook))
	}
	budget -= int(p.RingsAt)
	parts := []struct {
		at    *int32
		bytes int
	}{
		{&p.HalvesAt, j.tokens * tokenBytes},
		{&p.PowersAt, kTiles * matvecTokens * floatBytes},
		{&p.FactorsAt, j.sides() * tiles * tileRows * floatBytes},
		{&p.SumsAt, (j.sides()*tiles + matvecWaves) * room * tileRows * floatBytes},
		{&p.SquaresAt, matvecTokens * matvecWaves * floatBytes},
	}
	for _, part := range parts {
		budget -= part.bytes
	}
	for i, l := range j.results() {
		spans := launch.Blocks(j.sides()*tiles*l.tileSpans(), matvecWaves)
		depth := min(budget/matvecWaves/l.spanBytes, spans, launch.Blocks(ringBytes, l.spanBytes), maxStages)
		if depth < min(spans, 2) {
			return m, false
		}
		p.Depths[i], p.Spans[i], p.RingBytes = int32(depth), int32(l.tileSpans()), max(p.RingBytes, int32(depth*l.spanBytes))
	}
	m.shared = int(p.RingsAt + matvecWaves*p.RingBytes)
	for _, part := range parts {
		*part.at = int32(m.shared)
		m.shared += part.bytes
	}
	return m, true
}

func (j *job) launchMatvec(m matvecPlan) {
	j.launch(launch.Launch{
		Module: "matrix/matvec", Kernel: "matvec", Grid: launch.Grid{m.blocks},
		Threads: matvecWaves * j.target.Wave, Shared: m.shared, Params: m.params,
	})
}
