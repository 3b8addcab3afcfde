package ops

import (
	"math"
	"strconv"

	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
)

const (
	latentModule = "ops/latent"
	splitBytes   = 16

	// The rows of a block on the tensor cores. The narrow one leaves registers for the kernels ahead of it.
	narrowLatentRows, wideLatentRows = 32, 64

	// On an H100, splitting pays for its merge beyond two pages.
	maxWholeLatents, leastPieceLatents = 2 * op.PageSize, op.PageSize

	// Beyond so many split tokens, the blocks that merge take several in turn.
	maxMergedAtOnce = 4
)

// fitsLatents reports whether the kernels take latents and keys of these sizes.
func fitsLatents(latents, keys *op.Value) bool {
	latent, key := latents.Shape.RowLength(), keys.Shape.RowLength()
	return latent <= maxLatent && key <= maxLatentKey && latent%chunkColumns == 0 && key%chunkColumns == 0
}

// NewLatentPlacement describes f to a kernel.
func NewLatentPlacement(b launch.Builder, f fuse.LatentPlacement) LatentPlacement {
	p := LatentPlacement{
		Latents: launch.Address(b, f.Latents), Keys: launch.Address(b, f.Keys), Cache: launch.Address(b, f.Cache),
		Slots: Slots(b, f.Cache, f.Sequences, f.Positions, f.Table), Tokens: b.Tensor(f.Latents).Leading,
		Latent: int32(f.Latents.Shape[1]), Key: int32(f.Cache.Shape.RowLength() - f.Latents.Shape[1]),
	}
	if f.Norm != nil {
		p.Norm, p.Epsilon = launch.Address(b, f.Norm.Scale), f.Norm.Epsilon
	}
	if f.Rotation != nil {
		p.Queries, p.Out, p.Turns, p.Heads = launch.Address(b, f.Queries), launch.Address(b, f.Output), Turns(b, f.Rotation), int32(f.Output.Shape[1])
	}
	return p
}

// PlaceLatents does a placement of so many tokens in a launch of its own.
func PlaceLatents(b launch.Builder, p LatentPlacement, tokens int) {
	rotating := min(launch.Blocks(int(p.Heads*p.Key/2), latentThreads), launch.Blocks(b.Target().Multiprocessors, max(tokens, 1)))
	b.Launch(launch.Launch{
		Module: latentModule, Kernel: "place_latents", Grid: launch.Grid{tokens, 1 + rotating}, Threads: latentThreads, Params: p,
		Bytes: int64(tokens) * int64((p.Latent+p.Key)*(wordBytes+halfBytes)+2*p.Heads*p.Key*wordBytes),
	})
}

func (l lowering) placeLatents(f fuse.LatentPlacement) {
	PlaceLatents(l, NewLatentPlacement(l, f), l.axis(f.Latents, 0).bound)
}

func (l lowering) latentAttention(o op.LatentAttention) {
	target, tokens, heads, latent, key := l.Target(), l.axis(l.In[0], 0).bound, l.In[0].Shape[1], l.In[0].Shape[2], l.In[2].Shape[2]
	attend, rows, stages := latentLaunch(target, tokens*heads, latent, key)
	rowBlocks := launch.Blocks(heads, rows)
	d := scheduleKey{
		batch: batch{l.In[3], l.In[4], l.In[5], l.In[1].Shape[0]}, window: math.MaxInt32, stepKeys: op.PageSize,
		pieceTokens: max(min(rows/heads, tokens), 1), pieceBudget: max(target.Multiprocessors/rowBlocks, 1),
		wholeKeys: maxWholeLatents, leastKeys: leastPieceLatents,
	}
	if stages == 0 {
		d.pieceBudget *= steppingBlocks
	}
	blocks := min(max(min(tokens, maxDecodeBlocks), launch.Blocks(tokens, d.pieceTokens))+d.pieceBudget-1, math.MaxUint16)
	d.decodeBlocks = max(blocks, target.Wave)
	pieces, pieceRows := l.schedule(d, tokens).Pieces, d.pieceTokens*heads

	type splitsOf struct{ scheduleKey }
	merging := min(tokens, maxMergedAtOnce)
	splits := l.Once(splitsOf{d}, (d.pieceBudget+merging)*splitBytes, func(memory launch.Pointer) {
		l.Launch(launch.Launch{Module: latentModule, Kernel: "list_splits", Grid: launch.Grid{1}, Threads: target.Wave, Params: splitParams{pieces, memory, int32(merging)}})
	})
	partials := latentPartials{l.Scratch(pieceRows * d.pieceBudget * latent * halfBytes), l.Scratch(pieceRows * d.pieceBudget * wordBytes), int32(pieceRows), int32(d.pieceBudget)}
	attend.Grid, attend.Params = launch.Grid{rowBlocks, blocks}, latentParams{
		l.in(0), l.in(2), l.in(1), l.out(0), pieces, partials, d.paging(l), int32(heads), int32(latent), int32(key), int32(stages), o.Scale * math.Log2E,
	}
	l.launchMain(attend)
	l.Launch(launch.Launch{
		Module: latentModule, Kernel: "merge_latents", Grid: launch.Grid{pieceRows, launch.Blocks(latent, mergedColumns), merging}, Threads: latentThreads,
		Params: mergeParams{partials, splits, l.out(0), int32(heads), int32(latent)},
	})
}

// latentLaunch chooses the kernel for so many rows in all. It returns those of a block, and
// the pages in its ring, which are none if it does without the tensor cores.
func latentLaunch(target launch.Target, allRows, latent, key int) (k launch.Launch, rows, stages int) {
	if rows = wideLatentRows; allRows <= narrowLatentRows {
		rows = narrowLatentRows
	}
	const tileRows = 16
	pageBytes := op.PageSize * (latent + key) * halfBytes
	rest := tiledLatentThreads/target.Wave*tileRows*latentPitch*wordBytes + rows*(latentPitch*halfBytes+wordBytes)
	if stages = min((target.SharedBytes-rest)/pageBytes, maxLatentStages); stages < 1 || latent != tiledLatent || key != tiledKey || target.Wavefront > 0 {
		return launch.Launch{Module: latentModule, Kernel: "attend_latents", Threads: latentThreads, Shared: plainLatentRows * (latent + key) * wordBytes}, plainLatentRows, 0
	}
	return launch.Launch{Module: "ops/latent_tiles", Kernel: "attend_latents_" + strconv.Itoa(rows), Threads: tiledLatentThreads, Shared: stages*pageBytes + rest}, rows, stages
}
