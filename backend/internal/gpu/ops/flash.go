package ops

import (
	"cmp"
	"math"
	"strconv"

	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// Sizes that the kernels fix: see schedule.cuh, flash.cuh, decode.cuh and prefill.cuh.
const (
	chunkColumns  = 8 // of a head, in one load
	tileBytes     = 32
	pieceBytes    = 64
	decodeColumns = 1024 // of all a block's waves

	quantizedModule = "_q8" // ends the names of NVIDIA's modules for a Q8_0 cache

	leastFlashSize, maxFlashSize = 64, 512
	oddFlashSize                 = 96 // has kernels of its own for F16, but for AMD
	leastCappedSize              = 128
	widestWholeSize              = 256 // beyond it, the prefill kernel divides a head between two waves
)

const (
	// A batch of up to this many tokens goes to the decode kernel even if it is a
	// prompt, which spares every decoding step an idle launch in each layer. So does
	// a run of as many, if one block can take all its rows.
	maxUntiledTokens = 32

	// A larger batch has no drafts, and would only pay for the idle launch that merges runs.
	maxDraftingTokens = 64

	// Merging a token's pieces takes about as long as a block does over this many keys.
	maxWholeKeys = 384

	// One step on each of a block's waves.
	leastPieceKeys = 128

	// The same two for the widest heads, whose blocks have few waves and long steps.
	maxWidestWholeKeys, leastWidestPieceKeys = 128, 64

	// Widening Q8_0 takes two blocks on a multiprocessor to keep up with memory. That
	// repays merging twice the pieces if one block would have this many keys.
	longPieceKeys = 1024

	// A grid has blocks for this many decoded tokens, and for this many tiles
	// more than one prompt needs. Beyond that, blocks take several in turn.
	maxDecodeBlocks = 128
	spareTiles      = 8
)

// A scheduleKey is everything that a schedule depends on.
type scheduleKey struct {
	batch
	ahead                 *op.Value // or nil
	window                int32
	tileTokens            int // or 0 for no tiles
	pieceTokens, stepKeys int
	pieceBudget           int
	decodeBlocks          int // for each squad
	longKeys              int
	wholeKeys, leastKeys  int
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
			d.window, int32(d.tileTokens), int32(d.pieceTokens), int32(d.stepKeys),
			int32(d.pieceBudget), int32(d.wholeKeys), int32(d.leastKeys), int32(d.decodeBlocks), launch.Address(l, d.ahead), int32(d.longKeys),
		}))
	}))
}

func (l lowering) pagedAttention() {
	o, ahead, _ := op.AsPaged(l.Node)
	cache, tokens, heads := NewCache(l, l.In[1]), l.axis(l.In[0], 0).bound, l.In[0].Shape[1]
	d := scheduleKey{batch: batch{l.In[2], l.In[3], l.In[4], l.In[1].Shape[0]}, ahead: ahead, window: int32(cmp.Or(o.Window, math.MaxInt32))}
	quantized := cache.Strips > 0
	size, name := flashSize(l.Target(), int(cache.Size), quantized, o.Softcap > 0)
	if size == 0 {
		l.exactPagedAttention(o, d)
		return
	}

	group := heads / int(cache.Heads)
	squads := launch.Blocks(group, maxSquad)
	squadSize, allSquads := launch.Blocks(group, squads), squads*int(cache.Heads)
	d.limitPieces(l.Target(), size, allSquads, quantized)
	decode, stepKeys, decodeRows := decodeLaunch(l.Target(), size, quantized)
	decode.Kernel, d.pieceTokens, d.stepKeys = "decode_"+name, 1, stepKeys
	// A bucket reserves for runs even if it takes none, since those that are captured later get no memory of their own.
	runTokens := max(min(tokens, maxUntiledTokens, decodeRows/squadSize), 1)
	var merge launch.Launch
	if runTokens > 1 && l.expectsDrafts(d.table, tokens) {
		d.pieceTokens = runTokens
		decode, merge = runLaunches(l.Target(), decode, size, stepKeys)
	}
	prefill, tileRows := prefillLaunch(l.Target(), size, quantized)
	prefill.Kernel = "prefill_" + name
	decoded := tokens
	if tokens > maxUntiledTokens && tileRows > 0 {
		// Beside tiles a sequence has about one piece, and blocks without any still take time.
		d.tileTokens, decoded = tileRows/squadSize, min(tokens, l.axis(d.table, 0).bound)
	}
	d.decodeBlocks = min(decoded, maxDecodeBlocks) + d.pieceBudget - 1
	recordBytes, pieceRows := (size+4)*wordBytes, runTokens*squadSize
	p := flashParams{
		l.in(0), l.sinks(o), l.out(0),
		l.Scratch(allSquads * pieceRows * d.pieceBudget * recordBytes), l.Counters(allSquads * pieceRows * d.pieceBudget),
		cache, d.paging(l), l.schedule(d, tokens),
		int32(heads), int32(group), int32(squadSize), int32(squads), int32(pieceRows), int32(d.pieceBudget), d.window,
		o.Scale * math.Log2E, min(o.Softcap*math.Log2E, math.MaxFloat32), launch.Address(l, ahead),
	}

	decode.Params, decode.Grid = p, launch.Grid{allSquads, d.decodeBlocks}
	l.launchMain(decode)
	if d.tileTokens > 0 {
		prefill.Params = p
		prefill.Grid = launch.Grid{allSquads, min(launch.Blocks(tokens, d.tileTokens)+spareTiles, math.MaxUint16)}
		l.launchMain(prefill)
	}
	if merge.Kernel != "" {
		merge.Params, merge.Grid = p, decode.Grid
		l.Launch(merge)
	}
}

// limitPieces says when a token's keys are split among blocks, and how far.
func (d *scheduleKey) limitPieces(target launch.Target, size, squads int, quantized bool) {
	d.pieceBudget = max(target.Multiprocessors/squads, 1)
	if quantized && target.Arch >= 80 {
		d.pieceBudget, d.longKeys = 2*d.pieceBudget, d.pieceBudget*longPieceKeys
	}
	d.wholeKeys, d.leastKeys = maxWholeKeys, leastPieceKeys
	if size == maxFlashSize {
		d.wholeKeys, d.leastKeys = maxWidestWholeKeys, leastWidestPieceKeys
	}
}

// expectsDrafts reports whether a bucket is worth the kernels for runs. One with room for a
// sequence for each token is that of a plain step, where under half can be drafts.
func (l lowering) expectsDrafts(table *op.Value, tokens int) bool {
	plain := table.Dim != nil && l.axis(table, 0).bound >= tokens
	return !plain && tokens <= maxDraftingTokens
}

// runLaunches returns the decode kernel that takes runs, and any that merges their pieces.
// AMD's one kernel does all of that.
func runLaunches(target launch.Target, plain launch.Launch, size, stepKeys int) (decode, merge launch.Launch) {
	if decode = plain; target.Wavefront > 0 {
		return decode, merge
	}
	decode.Kernel = "decode_runs_" + strconv.Itoa(size)
	decode.Shared += decode.Threads / target.Wave * runRows * (stepKeys*halfBytes + wordBytes)
	return decode, launch.Launch{Module: "ops/merge", Kernel: "merge_runs_" + strconv.Itoa(size), Threads: mergeWaves * target.Wave}
}

// flashSize returns the size of the kernels that take some heads, or 0 if there are
// none, and the end of their names. On NVIDIA cards even a branch around the soft cap
// slows the usual sizes by up to 5%, so there F16 has kernels of its own for it.
func flashSize(target launch.Target, head int, quantized, capped bool) (size int, name string) {
	size = max(ceilPowerOfTwo(head), leastFlashSize)
	switch {
	case size > maxFlashSize || head%max(chunkColumns, size/target.Wave) != 0:
		return 0, ""
	case target.Wavefront > 0 || quantized || size == maxFlashSize:
	case capped:
		size, name = max(size, leastCappedSize), "capped_"
	case head == oddFlashSize:
		size = head
	}
	return size, name + strconv.Itoa(size)
}

// panelBytes returns the shared memory that some keys or values take.
func panelBytes(rows, size int) int { return rows * ceilPowerOfTwo(size) * halfBytes }

// decodeLaunch returns the decode kernel for heads of up to a size, the keys that one
// of its waves takes at a time, and the rows of several tokens that a block can take.
func decodeLaunch(target launch.Target, size int, quantized bool) (k launch.Launch, stepKeys, rows int) {
	waves := decodeColumns / ceilPowerOfTwo(size)
	if target.Wavefront > 0 {
		waves = min(waves, blockThreads/target.Wave)
		return launch.Launch{Module: "amd/decode", Threads: waves * target.Wave}, op.PageSize, waves * maxSquad
	}
	if size > widestWholeSize && target.Arch >= 90 {
		waves *= 2
	}
	k.Module, stepKeys = "ops/decode", halfStepKeys
	sideBytes := panelBytes(stepKeys, size)
	if quantized {
		k.Module, stepKeys, waves = k.Module+quantizedModule, op.PageSize, min(waves, blockThreads/target.Wave)
		sideBytes = stepKeys * size / op.CacheBlock * tensor.Q8_0.BlockBytes()
	}
	if target.Arch < 80 {
		waves /= 2
	}
	k.Threads, k.Shared = waves*target.Wave, waves*2*sideBytes
	if size <= maxRunSize {
		rows = runRows
	}
	return k, stepKeys, rows
}

// prefillLaunch returns the prefill kernel for heads of up to a size, and the rows that
// its blocks take. Those are none if such heads do not fit the card's shared memory.
func prefillLaunch(target launch.Target, size int, quantized bool) (k launch.Launch, rows int) {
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
	if quantized {
		k.Module += quantizedModule
	}
	if k.Shared > target.SharedBytes {
		return k, 0
	}
	return k, 128 / parts
}
