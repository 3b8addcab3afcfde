package matrix

import (
	"fmt"

	"github.com/heddle/heddle/backend/internal/gpu/launch"
)

const (
	// A patch has a power of two of tokens in this range, with a module for each.
	leastPatchTokens, mostPatchTokens = 32, 128

	gemmWaves = 8
	sumsPitch = 2*tileRows + 4

	// As in gemm_wgmma.cuh.
	hopper                  = 90
	maxPlaces, barrierBytes = 16, 1024
)

type depths struct{ Tokens, Weights int32 }

type gemmParams struct {
	Lines, Scales           launch.Pointer
	Tokens                  launch.Count
	Products                products
	Parts, Arrivals         launch.Pointer
	RowBlocks, Waves, Grain int32
	Depths                  [3]depths
}

// A gemmPlan is the shape of a block.
type gemmPlan struct {
	tokens, waves   int // of a patch
	threads, shared int
	depths          [3]depths
}

func (g gemmPlan) slabBytes() int { return g.tokens * slabColumns * halfBytes }
func (g gemmPlan) sumsBytes() int { return g.waves * g.tokens * sumsPitch * floatBytes }

// planGemm returns the largest block that the job can use and the card can hold.
func (j *job) planGemm() (gemmPlan, error) {
	g := gemmPlan{tokens: leastPatchTokens, waves: gemmWaves}
	for g.tokens < min(j.tokens, mostPatchTokens) {
		g.tokens *= 2
	}
	if j.target.Arch >= hopper {
		return j.fitWgmma(g), nil
	}
	for g.waves > 0 {
		if fitted, ok := j.fitMma(g); ok {
			return fitted, nil
		}
		// Shrink the patch's longer side.
		if g.tokens > max(g.waves*2*tileRows/2, leastPatchTokens) {
			g.tokens /= 2
		} else {
			g.waves /= 2
		}
	}
	return g, fmt.Errorf("%d bytes of shared memory are too few for a matrix product", j.target.SharedBytes)
}

// fitWgmma deepens whichever ring holds fewer slabs, for as long as one more place fits.
func (j *job) fitWgmma(g gemmPlan) gemmPlan {
	copiers := 2
	if g.tokens > 64 {
		copiers = 4
	}
	g.threads, g.shared = (g.waves+copiers)*j.target.Wave, barrierBytes+g.sumsBytes()
	for i, l := range j.results() {
		size := func(tokens, weights int) int {
			return barrierBytes + tokens*g.slabBytes() + weights*2*g.waves*l.spanBytes
		}
		fits := func(tokens, weights int) bool {
			return max(tokens, weights) <= maxPlaces && size(tokens, weights) <= j.target.SharedBytes
		}
		tokens, weights := 3, 2
		for {
			if fits(tokens, weights+1) && (weights*l.spanSlabs <= 2*tokens || !fits(tokens+1, weights)) {
				weights++
			} else if fits(tokens+1, weights) {
				tokens++
			} else {
				break
			}
		}
		g.depths[i], g.shared = depths{int32(tokens), int32(weights)}, max(g.shared, size(tokens, weights))
	}
	return g
}

func (j *job) fitMma(g gemmPlan) (_ gemmPlan, ok bool) {
	g.threads, g.shared = g.waves*j.target.Wave, g.sumsBytes()
	for i, l := range j.results() {
		place := g.slabBytes() + 2*g.waves*l.stagedBytes
		depth := max(min(j.target.SharedBytes/place, maxDepth), 2)
		g.depths[i], g.shared = depths{int32(depth), int32(depth)}, max(g.shared, depth*place)
	}
	return g, g.shared <= j.target.SharedBytes
}

func (j *job) launchGemm() error {
	g, err := j.planGemm()
	if err != nil {
		return err
	}
	p := gemmParams{Tokens: j.input.Tokens, Waves: int32(g.waves), Depths: g.depths}
	p.Lines, p.Scales = j.prepare(g)
	for _, l := range j.layouts {
		p.Grain = max(p.Grain, int32(l.spanSlabs))
	}
	var rowBlocks int
	p.Products, rowBlocks = j.deal(2 * g.waves / j.sides())
	p.RowBlocks = int32(rowBlocks)

	// No block takes less than a span.
	blocks := min(j.target.Multiprocessors, rowBlocks*launch.Blocks(j.tokens, g.tokens)*int(j.Slabs/p.Grain))
	p.Parts = j.builder.Scratch(blocks * 2 * g.waves * g.tokens * 2 * tileRows * floatBytes)
	p.Arrivals = j.builder.Counters(blocks * g.waves)
	kernel := fmt.Sprint("gemm", g.tokens)
	j.launch(launch.Launch{Module: "matrix/" + kernel, Kernel: kernel, Grid: launch.Grid{blocks}, Threads: g.threads, Shared: g.shared, Params: p})
	return nil
}

type prepareParams struct {
	In                 input
	Lines, Scales      launch.Pointer
	Slabs, PatchTokens int32
}

// prepare rounds the tokens to F16.
func (j *job) prepare(g gemmPlan) (lines, scales launch.Pointer) {
	// A thread keeps this many columns in registers.
	const keptColumns, maxThreads = 16, 1024

	slabs, columns := int(j.Slabs), int(j.input.Columns)
	lines = j.builder.Scratch(launch.Blocks(j.tokens, g.tokens) * slabs * g.slabBytes())
	scales = j.builder.Scratch(j.tokens * floatBytes)
	j.builder.Launch(launch.Launch{
		Module: "matrix/prepare", Kernel: "prepare", Grid: launch.Grid{j.tokens},
		Threads: min(roundUp(launch.Blocks(columns, keptColumns), j.target.Wave), maxThreads),
		Params:  prepareParams{j.input, lines, scales, j.Slabs, int32(g.tokens)},
		Bytes:   int64(j.tokens * columns * (floatBytes + halfBytes)),
	})
	return lines, scales
}
