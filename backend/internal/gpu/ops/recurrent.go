package ops

import (
	"fmt"
	"math"

	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
)

// Sizes that the kernels fix: see recurrence.cuh, delta.cu and chunk.cuh.
const (
	stretchBytes = 16
	maxKeySize   = 512

	blockColumns      = 64 // of a state, that a block carries through chunks
	keyHeadChunkBytes = 2 * chunkTokens * (usualKeySize + 8) * halfBytes
	headChunkBytes    = 2*chunkTokens*(chunkTokens+8)*halfBytes + 3*chunkTokens*wordBytes
)

const (
	// A batch of up to this many tokens goes token by token even if it is a prompt,
	// which spares every decoding step two idle launches in each layer.
	maxUnchunkedTokens = 32

	// With at least this many tokens in a long stretch, there is at most one chunk
	// for each so many tokens, which bounds the memory that chunks need.
	leastLongStretch = chunkTokens / 2

	// Blocks of the delta rule's kernels that a multiprocessor holds at once.
	steppingBlocks, carryingBlocks = 4, 2

	// A block of the convolution takes a strip of tokens, so that most rows are fetched
	// once. A batch is cut into enough strips to fill the card, and none is longer than this.
	convStrips, maxConvStrip = 64, 8
)

var errSlot = fmt.Errorf("a token's slot: %w", op.ErrIndex)

// stretches divides the tokens of a recurrent op. Ops with the same slots share the result.
func (l lowering) stretches(state, from, to *op.Value) division {
	const countsBytes, chunkBytes = 16, 8
	key := struct {
		from, to *op.Value
		slots    int
	}{from, to, state.Shape[0]}
	tokens := l.axis(to, 0)
	list, chunks := tokens.bound*stretchBytes, tokens.bound/leastLongStretch
	within := func(memory launch.Pointer) division {
		rest := memory.Add(countsBytes + 2*list)
		return division{memory, memory.Add(countsBytes), memory.Add(countsBytes + list), rest.Add(chunks * chunkBytes), rest}
	}
	return within(l.Once(key, countsBytes+2*list+chunks*(chunkBytes+wordBytes), func(memory launch.Pointer) {
		l.Launch(looping(l, "recurrent", "divide_tokens", 1, l.threadsFor(tokens.bound), divideParams{
			launch.Address(l, from), launch.Address(l, to), within(memory), l.runs(tokens.bound), tokens.Count, l.Fault(errSlot), int32(key.slots), leastLongStretch,
		}))
	}))
}

func (l lowering) slots(state *op.Value) slots {
	return slots{launch.Address(l, state), int64(state.Shape[1:].Elements())}
}

// untouched reports whether no earlier kernel of a run writes v, so that it may be read before await_inputs.
func untouched(v *op.Value) bool { return v.Source != nil || v == v.State }

// stateTraffic returns the bytes of state that a full bucket moves: a batch that may
// have chunks counts as one prompt, and a smaller one as so many streams.
func stateTraffic(s slots, tokens int) int64 {
	if tokens > maxUnchunkedTokens {
		tokens = 1
	}
	return 2 * int64(tokens) * s.Size * wordBytes
}

// shortConv adds a bias, if there is one, before the activation.
func (l lowering) shortConv(o op.ShortConv, bias *op.Value) {
	tokens, channels, taps := l.axis(l.In[1], 0), l.In[2].Shape[0], l.In[2].Shape[1]
	kernel, width := "short_conv", 1
	if taps == 4 && channels%4 == 0 {
		kernel, width = "short_conv_4", 4
	}
	activation := op.Identity
	if o.SiLU {
		activation = op.SiLU
	}
	strip := min(launch.Blocks(max(tokens.bound, 1), convStrips), maxConvStrip)
	p := shortConvParams{
		l.slots(l.In[0]), l.in(1), l.in(2), launch.Address(l, bias), l.out(0), l.stretches(l.In[0], l.In[3], l.In[4]).OfToken, tokens.Count,
		int32(channels), int32(taps), int32(strip), launch.Flag(untouched(l.In[0]) && untouched(l.In[2])), int32(activation),
	}
	l.Launch(launch.Launch{
		Module: "ops/recurrent", Kernel: kernel, Threads: blockThreads, Params: p,
		Grid:  launch.Grid{launch.Blocks(tokens.bound, strip), launch.Blocks(channels, width*blockThreads)},
		Bytes: l.traffic() + stateTraffic(p.State, tokens.bound),
	})
}

func (l lowering) deltaParams(o fuse.Delta) deltaParams {
	s := o.Sizes(o.State.Shape, o.Rows.Shape)
	return deltaParams{
		State: l.slots(o.State), Rows: launch.Address(l, o.Rows), Steps: launch.Address(l, o.Steps), Rates: launch.Address(l, o.Rates),
		Bias: launch.Address(l, o.Bias), Scale: launch.Address(l, o.Scale), Out: launch.Address(l, o.Output), Division: l.stretches(o.State, o.From, o.To),
		Heads: int32(s.Heads), KeyHeads: int32(s.KeyHeads), KeySize: int32(s.KeySize), ValueSize: int32(s.ValueSize),
		RowSize: int32(o.Rows.Shape[1]), Early: launch.Flag(untouched(o.State)), Epsilon: o.Epsilon,
	}
}

// gatedDelta takes the gates as they are if there is no Scale.
func (l lowering) gatedDelta(o fuse.Delta) {
	p, s, tokens, target := l.deltaParams(o), o.Sizes(o.State.Shape, o.Rows.Shape), l.axis(o.Rows, 0).bound, l.Target()
	// turns returns a launch whose rows of blocks take turns at some tasks, as many at once as the card holds.
	turns := func(module, kernel string, blocks, tasks, resident int) launch.Launch {
		rows := min(tasks, max(resident*target.Multiprocessors/blocks, 1), math.MaxUint16)
		return launch.Launch{Module: module, Kernel: kernel, Grid: launch.Grid{blocks, rows}, Threads: deltaThreads, Params: p}
	}

	usual := s.KeySize == usualKeySize && s.ValueSize%blockColumns == 0
	if usual && tokens > maxUnchunkedTokens {
		module, columns, chunks := "ops/chunk", blockColumns, tokens/leastLongStretch
		if target.Wavefront > 0 {
			module, columns = "amd/chunk", blockColumns*target.Wave/target.Wavefront
		}
		p.Prepared = l.Scratch(chunks * (s.KeyHeads*keyHeadChunkBytes + s.Heads*headChunkBytes))
		l.Launch(turns(module, "prepare_chunks", s.KeyHeads, chunks, steppingBlocks))
		l.Launch(turns(module, "carry_chunks", s.Heads*s.ValueSize/columns, chunks, carryingBlocks))
	}

	kernel, team := "step_delta", target.Wave
	if usual {
		kernel, team = "step_delta_128", usualKeySize/laneRows
	}
	waves := s.Heads * launch.Blocks(s.ValueSize, target.Wave/team*laneColumns)
	step := turns("ops/delta", kernel, launch.Blocks(waves*target.Wave, deltaThreads), tokens, steppingBlocks)
	step.Bytes = l.traffic() + stateTraffic(p.State, tokens)
	l.Launch(step)
}
