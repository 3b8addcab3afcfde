package matrix

import (
	"fmt"

	"github.com/heddle/heddle/backend/internal/gpu/launch"
)

const (
	// The most tokens in a band, for each of the two kernels.
	narrowTokens, wideTokens = 32, 128
	groupTokens              = 8

	gemmWaves = 8
	sumsPitch = 2*tileRows + 4

	// Rings for narrow patches: more than half of Hopper's shared memory, so that each
	// multiprocessor gets one block, and no more, so that other loads do not queue behind them.
	narrowBytes = 144 << 10

	// As in gemm_wgmma.cuh.
	hopper                  = 90
	maxPlaces, barrierBytes = 16, 1024
)

type depths struct{ Tokens, Weights int32 }

type gemmParams struct {
	Lines, Scales        launch.Pointer
	Tokens               launch.Count
	Products             products
	Parts                launch.Pointer
	Blocks, BandPatches  int32
	Widest, Waves, Grain int32
	Depths               [maxProducts]depths
}

// A gemmPlan is the shape of a block.
type gemmPlan struct {
	tokens, waves   int // of a patch
	threads, shared int
	depths          [maxProducts]depths
}

func (g gemmPlan) slabBytes() int { return g.tokens * slabColumns * halfBytes }
func (g gemmPlan) sumsBytes() int { return g.waves * g.tokens * sumsPitch * floatBytes }

// planGemm returns the largest block that the job can use and the card can hold.
func (j *job) planGemm() (gemmPlan, error) {
	g := gemmPlan{tokens: min(roundUp(j.tokens, groupTokens), wideTokens), waves: gemmWaves}
	if j.target.Arch >= hopper {
		return j.fitWgmma(g), nil
	}
	for g.waves > 0 {
		if fitted, ok := j.fitMma(g); ok {
			return fitted, nil
		}
		// A patch keeps about twice as many rows as tokens.
		if g.tokens > max(g.waves*tileRows, narrowTokens) {
			g.tokens = roundUp(g.tokens/2, groupTokens)
		} else {
			g.waves /= 2
		}
	}
	return g, fmt.Errorf("%d bytes of shared memory are too few for a matrix product", j.target.SharedBytes)
}

// fitWgmma deepens the rings for as long as one more place fits. The weights come from
// further away, so theirs gets about twice the slabs.
func (j *job) fitWgmma(g gemmPlan) gemmPlan {
	copiers, budget := 2, narrowBytes
	if g.tokens > narrowTokens {
		copiers, budget = 4, j.target.SharedBytes
	}
	g.threads, g.shared = (g.waves+copiers)*j.target.Wave, barrierBytes+g.sumsBytes()
	for i, l := range j.results() {
		size := func(tokens, weights int) int {
			return barrierBytes + tokens*g.slabBytes() + weights*2*g.waves*l.spanBytes
		}
		fits := func(tokens, weights int) bool {
			return max(tokens, weights) <= maxPlaces && size(tokens, weights) <= budget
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
	p := gemmParams{Tokens: j.input.Tokens, Widest: int32(g.tokens), Waves: int32(g.waves), Depths: g.depths}
	p.Lines, p.Scales = j.prepare(g)
	for _, l := range j.layouts {
		p.Grain = max(p.Grain, int32(l.spanSlabs))
	}
	var bandPatches int
	p.Products, bandPatches = j.deal(2 * g.waves / j.sides())
	patches, grains := bandPatches*launch.Blocks(j.tokens, g.tokens), int(j.Slabs/p.Grain)
	blocks := min(j.target.Multiprocessors, patches*grains)
	p.Blocks, p.BandPatches = int32(blocks), int32(bandPatches)

	// With one band the patches are known. If their last round keeps three blocks in four
	// busy, splitting them gains less than another launch costs.
	lastRound := (patches-1)%blocks + 1
	if grains > 1 && (patches > bandPatches || 4*lastRound < 3*blocks) {
		p.Parts = j.builder.Scratch(blocks * 2 * g.waves * g.tokens * 2 * tileRows * floatBytes)
	}

	l := launch.Launch{Module: "matrix/gemm", Kernel: "gemm", Grid: launch.Grid{blocks}, Threads: g.threads, Shared: g.shared, Params: p}
	if g.tokens <= narrowTokens {
		l.Kernel = "gemm_narrow"
	}
	j.launch(l)
	if p.Parts != 0 {
		j.builder.Launch(launch.Launch{
			Module: l.Module, Kernel: "join", Grid: launch.Grid{min(patches, blocks), g.tokens / groupTokens}, Threads: g.waves * j.target.Wave, Params: p,
		})
	}
	return nil
}

type prepareParams struct {
	In            input
	Lines, Scales launch.Pointer
	Slabs, Widest int32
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
