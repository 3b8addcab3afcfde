package ops

import (
	"cmp"
	"math"
	"strconv"

	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
)

// Sizes that the kernels fix: see schedule.cuh, flash.cuh, decode.cu and prefill.cu.
const (
	chunkColumns = 8 // of a head, in one load
	maxSquad     = 8
	leastTile    = 4
	tileBytes    = 16
	pieceBytes   = 64
	decodeStep   = 16
	decodeBytes  = 64 << 10

	leastFlashSize, maxFlashSize = 64, 256
)

const (
	// A batch of up to this many tokens is decoded token by token even if it is a
	// prompt, which spares every decoding step an idle launch in each layer.
	maxUntiledTokens = 32

	// Merging a token's pieces takes about as long as a block does over this many keys.
	maxWholeKeys = 384

	// One step on each of a block's waves.
	leastPieceKeys = 128

	// A grid has blocks for this many decoded tokens, and for this many tiles
	// more than one prompt needs. Beyond that, blocks take several in turn.
	maxDecodeBlocks = 128
	spareTiles      = 8
)

type schedule struct{ TileCount, Tiles, Pieces launch.Pointer }

// A division is everything that a schedule depends on.
type division struct {
	batch
	window       int32
	tileTokens   int // or 0 for no tiles
	pieceBudget  int
	decodeBlocks int // for each squad
}

type scheduleParams struct {
	Paging                                                              paging
	Schedule                                                            schedule
	RunOf, RunStarts                                                    launch.Pointer
	Window, TileTokens, PieceBudget, WholeKeys, LeastKeys, DecodeBlocks int32
}

func (l lowering) schedule(d division, tokens int) schedule {
	const countBytes = 16
	piecesStart := countBytes + tokens/leastTile*tileBytes
	within := func(memory launch.Pointer) schedule {
		return schedule{memory, memory.Add(countBytes), memory.Add(piecesStart)}
	}
	return within(l.Once(d, piecesStart+(tokens+d.pieceBudget+d.decodeBlocks)*pieceBytes, func(memory launch.Pointer) {
		l.Launch(looping(l, "schedule", "make_schedule", 1, l.threadsFor(tokens), scheduleParams{
			d.paging(l), within(memory), l.Scratch(tokens * wordBytes), l.Scratch((tokens + 1) * wordBytes),
			d.window, int32(d.tileTokens), int32(d.pieceBudget), maxWholeKeys, leastPieceKeys, int32(d.decodeBlocks),
		}))
	}))
}

type flashParams struct {
	Queries, Out, Partials, Arrivals launch.Pointer
	Cache                            Cache
	Paging                           paging
	Schedule                         schedule
	Heads, Group, SquadSize, Squads  int32
	PieceBudget, Window              int32
	Scale                            float32
}

func (l lowering) pagedAttention(o op.PagedAttention) {
	cache, tokens, heads := NewCache(l, l.In[1]), l.axis(l.In[0], 0).bound, l.In[0].Shape[1]
	d := division{batch: batch{l.In[2], l.In[3], l.In[4], l.In[1].Shape[0]}, window: int32(cmp.Or(o.Window, math.MaxInt32))}
	if cache.Size%chunkColumns != 0 || cache.Size > maxFlashSize {
		l.exactPagedAttention(d.batch, d.window, o.Scale)
		return
	}

	size := max(ceilPowerOfTwo(int(cache.Size)), leastFlashSize)
	group := heads / int(cache.Heads)
	squads := launch.Blocks(group, maxSquad)
	squadSize, allSquads := launch.Blocks(group, squads), squads*int(cache.Heads)
	d.pieceBudget = max(l.Target().Multiprocessors/allSquads, 1)
	d.decodeBlocks = min(tokens, maxDecodeBlocks) + d.pieceBudget - 1
	prefill, tileRows := prefillLaunch(l.Target(), size)
	if tokens > maxUntiledTokens {
		d.tileTokens = tileRows / squadSize
	}
	recordBytes := (size + 4) * wordBytes
	p := flashParams{
		l.in(0), l.out(0), l.Scratch(d.pieceBudget * heads * recordBytes), l.Counters(d.pieceBudget * heads),
		cache, d.paging(l), l.schedule(d, tokens),
		int32(heads), int32(group), int32(squadSize), int32(squads), int32(d.pieceBudget), d.window, o.Scale * math.Log2E,
	}

	decode := decodeLaunch(l.Target(), size)
	decode.Params, decode.Grid = p, launch.Grid{allSquads, d.decodeBlocks}
	l.launchMain(decode)
	if d.tileTokens > 0 {
		prefill.Params = p
		prefill.Grid = launch.Grid{allSquads, min(launch.Blocks(tokens, d.tileTokens)+spareTiles, math.MaxUint16)}
		l.launchMain(prefill)
	}
}

// decodeLaunch returns the decode kernel for heads of up to a size.
func decodeLaunch(target launch.Target, size int) launch.Launch {
	kernel, waves := "decode_"+strconv.Itoa(size), decodeBytes/(2*decodeStep*size*halfBytes)
	if target.Wavefront > 0 {
		return launch.Launch{Module: "amd/decode", Kernel: kernel, Threads: min(waves*target.Wave, blockThreads)}
	}
	return launch.Launch{Module: "ops/decode", Kernel: kernel, Threads: waves * target.Wave, Shared: decodeBytes}
}

// prefillLaunch returns the prefill kernel for heads of up to a size, and the rows that its blocks take.
func prefillLaunch(target launch.Target, size int) (k launch.Launch, rows int) {
	k.Kernel = "prefill_" + strconv.Itoa(size)
	if target.Wavefront > 0 {
		k.Module, k.Threads = "amd/prefill", 4*target.Wavefront
		return k, 64
	}
	panelKeys := 64
	if size > 128 {
		panelKeys = 32
	} else if target.Arch >= 90 {
		panelKeys = 128
	}
	k.Module, k.Threads, k.Shared = "ops/prefill", blockThreads, 4*panelKeys*size*halfBytes
	return k, 128
}
