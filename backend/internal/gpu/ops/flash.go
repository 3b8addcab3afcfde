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
	tileBytes    = 16
	pieceBytes   = 64
	decodeBytes  = 64 << 10

	leastFlashSize, maxFlashSize = 64, 512
	oddFlashSize                 = 96 // has kernels of its own, but for AMD
	leastCappedSize              = 128
	widestWholeSize              = 256 // beyond it, the prefill kernel divides a head between two waves
)

const (
	// A batch of up to this many tokens is decoded token by token even if it is a
	// prompt, which spares every decoding step an idle launch in each layer.
	maxUntiledTokens = 32

	// Merging a token's pieces takes about as long as a block does over this many keys.
	maxWholeKeys = 384

	// One step on each of a block's waves.
	leastPieceKeys = 128

	// The same two for the widest heads, whose blocks have few waves and long steps.
	maxWidestWholeKeys, leastWidestPieceKeys = 128, 64

	// A grid has blocks for this many decoded tokens, and for this many tiles
	// more than one prompt needs. Beyond that, blocks take several in turn.
	maxDecodeBlocks = 128
	spareTiles      = 8
)

// A scheduleKey is everything that a schedule depends on.
type scheduleKey struct {
	batch
	window               int32
	tileTokens           int // or 0 for no tiles
	pieceBudget          int
	decodeBlocks         int // for each squad
	wholeKeys, leastKeys int
}

func (l lowering) schedule(d scheduleKey, tokens int) schedule {
	const countBytes = 16
	piecesStart := countBytes + tokens/leastTile*tileBytes
	within := func(memory launch.Pointer) schedule {
		return schedule{memory, memory.Add(countBytes), memory.Add(piecesStart)}
	}
	return within(l.Once(d, piecesStart+(tokens+d.pieceBudget+d.decodeBlocks)*pieceBytes, func(memory launch.Pointer) {
		l.Launch(looping(l, "schedule", "make_schedule", 1, l.threadsFor(tokens), scheduleParams{
			d.paging(l), within(memory), l.runs(tokens),
			d.window, int32(d.tileTokens), int32(d.pieceBudget), int32(d.wholeKeys), int32(d.leastKeys), int32(d.decodeBlocks),
		}))
	}))
}

func (l lowering) pagedAttention(o op.PagedAttention) {
	cache, tokens, heads := NewCache(l, l.In[1]), l.axis(l.In[0], 0).bound, l.In[0].Shape[1]
	d := scheduleKey{batch: batch{l.In[2], l.In[3], l.In[4], l.In[1].Shape[0]}, window: int32(cmp.Or(o.Window, math.MaxInt32))}
	size, name := flashSize(l.Target(), int(cache.Size), o.Softcap > 0)
	if size == 0 {
		l.exactPagedAttention(o, d.batch, d.window)
		return
	}

	group := heads / int(cache.Heads)
	squads := launch.Blocks(group, maxSquad)
	squadSize, allSquads := launch.Blocks(group, squads), squads*int(cache.Heads)
	d.pieceBudget = max(l.Target().Multiprocessors/allSquads, 1)
	d.decodeBlocks = min(tokens, maxDecodeBlocks) + d.pieceBudget - 1
	d.wholeKeys, d.leastKeys = maxWholeKeys, leastPieceKeys
	if size == maxFlashSize {
		d.wholeKeys, d.leastKeys = maxWidestWholeKeys, leastWidestPieceKeys
	}
	prefill, tileRows := prefillLaunch(l.Target(), size)
	prefill.Kernel = "prefill_" + name
	if tokens > maxUntiledTokens {
		d.tileTokens = tileRows / squadSize
	}
	recordBytes := (size + 4) * wordBytes
	p := flashParams{
		l.in(0), l.sinks(o), l.out(0), l.Scratch(d.pieceBudget * heads * recordBytes), l.Counters(d.pieceBudget * heads),
		cache, d.paging(l), l.schedule(d, tokens),
		int32(heads), int32(group), int32(squadSize), int32(squads), int32(d.pieceBudget), d.window, o.Scale * math.Log2E,
		min(o.Softcap*math.Log2E, math.MaxFloat32),
	}

	decode := decodeLaunch(l.Target(), size)
	decode.Kernel, decode.Params, decode.Grid = "decode_"+name, p, launch.Grid{allSquads, d.decodeBlocks}
	l.launchMain(decode)
	if d.tileTokens > 0 {
		prefill.Params = p
		prefill.Grid = launch.Grid{allSquads, min(launch.Blocks(tokens, d.tileTokens)+spareTiles, math.MaxUint16)}
		l.launchMain(prefill)
	}
}

// flashSize returns the size of the kernels that take some heads, or 0 if there are
// none, and the end of their names. On NVIDIA cards even a branch around the soft cap
// slows the usual sizes by up to 5%, so there it has kernels of its own.
func flashSize(target launch.Target, head int, capped bool) (size int, name string) {
	size = max(ceilPowerOfTwo(head), leastFlashSize)
	switch {
	case size > maxFlashSize || head%max(chunkColumns, size/target.Wave) != 0:
		return 0, ""
	case target.Wavefront > 0 || size == maxFlashSize:
	case capped:
		size, name = max(size, leastCappedSize), "capped_"
	case head == oddFlashSize:
		size = head
	}
	return size, name + strconv.Itoa(size)
}

// panelBytes returns the shared memory that some keys or values take.
func panelBytes(rows, size int) int { return rows * ceilPowerOfTwo(size) * halfBytes }

// decodeLaunch returns the decode kernel for heads of up to a size.
func decodeLaunch(target launch.Target, size int) launch.Launch {
	waveBytes := 2 * panelBytes(decodeStep, size)
	waves := decodeBytes / waveBytes
	if target.Wavefront > 0 {
		return launch.Launch{Module: "amd/decode", Threads: min(waves*target.Wave, blockThreads)}
	}
	if size > widestWholeSize && target.Arch >= 90 {
		waves *= 2
	}
	return launch.Launch{Module: "ops/decode", Threads: waves * target.Wave, Shared: waves * waveBytes}
}

// prefillLaunch returns the prefill kernel for heads of up to a size, and the rows that
// its blocks take. Those are none if such heads do not fit the card's shared memory.
func prefillLaunch(target launch.Target, size int) (k launch.Launch, rows int) {
	parts := launch.Blocks(size, widestWholeSize)
	if target.Wavefront > 0 {
		k.Module, k.Threads = "amd/prefill", 4*target.Wavefront
		if parts > 1 {
			return k, 0
		}
		return k, 64
	}
	narrowKeys, wideKeys := 64, 32/parts
	if target.Arch >= 90 {
		narrowKeys, wideKeys = 128, 32
	}
	keys := narrowKeys
	if size > 128 {
		keys = wideKeys
	}
	twinBytes := (parts - 1) * keys / 2 * blockThreads * wordBytes
	k.Module, k.Threads, k.Shared = "ops/prefill", blockThreads, 4*panelBytes(keys, size)+twinBytes
	if k.Shared > target.SharedBytes {
		return k, 0
	}
	return k, 128 / parts
}
