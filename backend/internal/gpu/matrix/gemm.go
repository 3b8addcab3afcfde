package matrix

import (
	"fmt"
	"slices"

	"github.com/heddle/heddle/backend/internal/gpu/launch"
)

const (
	// The most tokens in an M tile of the narrow kernel, and of Hopper's medium one.
	narrowTokens, mediumTokens = narrowGroups * groupTokens, mediumGroups * groupTokens

	// An output tile has this many pairs of tiles, if shared memory allows.
	outTilePairs = 8

	// Rings for M tiles of up to mediumGroups: more than half of Hopper's shared memory, so that each
	// multiprocessor gets one block, and no more, so that other loads do not queue behind them.
	// Wider M tiles get room for so many stages of their further tokens.
	shortRingBytes, wideStages = 144 << 10, 5

	hopper        = 90
	exchangeBytes = 16 << 10
)

// A gemmBlock is the shape of a block.
type gemmBlock struct {
	pairs, threads int
	widest         int                // groups in an M tile
	rings          [wgmmaGroups]rings // for M tiles of one group, of two, and so on
}

// rings says how a block uses its shared memory.
type rings struct{ tokens, weights, bytes int }

func kTileBytes(groups int) int { return groups * groupTokens * kTileColumns * halfBytes }

// largest returns the most that any of the job's weights has of something.
func (j *job) largest(size func(layout) int) (most int) {
	for _, l := range j.layouts {
		most = max(most, size(l))
	}
	return most
}

func (j *job) grain() int     { return j.largest(func(l layout) int { return l.spanKTiles }) }
func (j *job) spanBytes() int { return j.largest(func(l layout) int { return l.spanBytes }) }

// planBlock returns the largest block that the job can use and the card can hold.
func (j *job) planBlock() (gemmBlock, error) {
	fit, widest, pairWaves := j.fitMma, mmaGroups, 1
	if j.target.Arch >= hopper {
		fit, widest, pairWaves = j.fitWgmma, wgmmaGroups, 2
	}
	widest = min(widest, launch.Blocks(j.tokens, groupTokens))
	for pairs := outTilePairs; pairs > 0; pairs /= 2 {
		b := gemmBlock{pairs: pairs, threads: pairs * pairWaves * j.target.Wave}
		for groups := 1; groups <= widest; groups++ {
			if r := fit(pairs, groups); r.bytes <= j.target.SharedBytes {
				b.widest, b.rings[groups-1] = groups, r
			}
		}
		// Rather than narrow M tiles, an output tile gets fewer rows.
		if b.widest >= min(widest, max(pairs, narrowGroups)) {
			return b, nil
		}
	}
	return gemmBlock{}, fmt.Errorf("%d bytes of shared memory are too few for a matrix product", j.target.SharedBytes)
}

// fitWgmma deepens the rings for as long as one more stage fits, and keeps them about
// equally long in K tiles.
func (j *job) fitWgmma(pairs, groups int) rings {
	grain, spans := j.grain(), 2*pairs*j.spanBytes()
	budget := min(shortRingBytes+wideStages*kTileBytes(max(groups-mediumGroups, 0)), j.target.SharedBytes)
	size := func(tokens, weights int) rings {
		return rings{tokens, weights, barrierBytes + tokens*kTileBytes(groups) + weights*spans + int(j.Gated)*exchangeBytes}
	}
	fits := func(r rings) bool { return r.tokens <= tokenStages && r.weights <= weightStages && r.bytes <= budget }
	r := size(3, 2)
	if r.bytes > j.target.SharedBytes {
		r = size(3, 1) // for 16-bit weights, which gain more from a wide M tile than from a second stage
	}
	for {
		moreTokens, moreWeights := size(r.tokens+1, r.weights), size(r.tokens, r.weights+1)
		switch {
		case fits(moreWeights) && (r.weights*grain <= r.tokens || !fits(moreTokens)):
			r = moreWeights
		case fits(moreTokens):
			r = moreTokens
		default:
			return r
		}
	}
}

func (j *job) fitMma(pairs, groups int) rings {
	tokens, weights := kTileBytes(groups), 2*pairs*j.largest(func(l layout) int { return l.stagedBytes })
	depth := max(min((j.target.SharedBytes+weights)/(tokens+weights), maxStages), 2)
	return rings{depth, depth - 1, depth*tokens + (depth-1)*weights}
}

// halfSums reports whether products are summed as half_sums.cuh describes. That is far more
// accurate than the CPU is with quantized weights, but less than it is with 16-bit ones.
func halfSums(target launch.Target, layouts ...layout) bool {
	return target.HalfSums && !slices.ContainsFunc(layouts, func(l layout) bool { return l.typ.BlockSize() == 1 })
}

func (j *job) launchGemm() error {
	b, err := j.planBlock()
	if err != nil {
		return err
	}
	assigned, nTiles := j.assignBlocks(2 * b.pairs / j.sides())
	plan := j.newDivision(b, nTiles).plan(j.tokens)
	p := gemmParams{
		Tokens: j.input.Tokens, Products: assigned, Tilings: plan.tilings, Blocks: int32(j.target.Multiprocessors), NTiles: int32(nTiles),
		Groups: int32(plan.groups), Pairs: int32(b.pairs), Grain: int32(j.grain()), SpanBytes: int32(j.spanBytes()),
		HalfSums: launch.Flag(halfSums(j.target, j.layouts...)),
	}
	p.Lines, p.Scales = j.prepare(plan, p.HalfSums*halfSumsHeadroom)
	if plan.joined > 0 {
		p.Parts = j.builder.Scratch(plan.blocks * 2 * 2 * b.pairs * tileRows * plan.groups * groupTokens * floatBytes)
	}

	l := launch.Launch{Module: "matrix/gemm", Kernel: "gemm", Grid: launch.Grid{plan.blocks}, Threads: b.threads, Shared: plan.shared, Params: p}
	if j.tokens <= narrowTokens {
		l.Kernel = "gemm_narrow"
	} else if j.tokens <= mediumTokens && j.target.Arch >= hopper {
		l.Kernel = "gemm_medium"
	}
	j.launch(l)

	l = launch.Launch{Module: "matrix/join", Kernel: "join", Grid: launch.Grid{plan.joined, 2 / j.sides()}, Threads: b.pairs * j.target.Wave, Params: p}
	// Past this, the blocks of join would need several rounds.
	if plan.joined > 3*j.target.Multiprocessors {
		l.Kernel, l.Grid[0] = "join_many", plan.joinedBatches
	}
	j.builder.Launch(l)
	return nil
}

// prepare rounds the tokens to F16.
func (j *job) prepare(plan gemmPlan, headroom int32) (lines, scales launch.Pointer) {
	const manyRows, longRow = 256, 4096

	// The kernel, the columns that one of its threads keeps in registers, and its most threads.
	kernel, kept, threads, columns := "prepare", 16, 1024, int(j.input.Columns)
	if j.tokens > manyRows && columns > longRow && columns%4 == 0 && j.input.Norm == 0 {
		kernel, kept, threads = "prepare_long", 64, 640
	}
	lines = j.builder.Scratch(int(j.KTiles) * kTileBytes(launch.Blocks(j.tokens, groupTokens)+plan.groups))
	scales = j.builder.Scratch(launch.RoundUp(j.tokens, groupTokens) * floatBytes)
	j.builder.Launch(launch.Launch{
		Module: "matrix/prepare", Kernel: kernel, Grid: launch.Grid{j.tokens},
		Threads: min(launch.RoundUp(launch.Blocks(columns, kept), j.target.Wave), threads),
		Params:  prepareParams{j.input, lines, scales, j.KTiles, plan.tilings, headroom},
		Bytes:   int64(j.tokens * columns * (floatBytes + halfBytes)),
	})
	return lines, scales
}
