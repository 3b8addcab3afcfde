package ops

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
)

// NewCache locates any version of a cache.
func NewCache(b launch.Builder, cache *op.Value) Cache {
	return Cache{launch.Address(b, cache), int32(cache.Shape[3]), int32(cache.Shape[4]), int32(op.CacheBlocks(cache))}
}

var errPaging = fmt.Errorf("a token's sequence, position or page: %w", op.ErrIndex)

// A batch names the values that place tokens in caches of some number of pages.
// Layers with equal batches share the tables that are made from them.
type batch struct {
	sequences, positions, table *op.Value
	pages                       int
}

func (t batch) paging(b launch.Builder) paging {
	positions, table := b.Tensor(t.positions), b.Tensor(t.table)
	return paging{
		launch.Address(b, t.sequences), positions.Data, table.Data, positions.Leading, table.Leading,
		int32(table.Shape[1]), int32(t.pages), b.Fault(errPaging),
	}
}

// Slots returns each token's int32 slot in the cache. It may be read before await_inputs.
func Slots(b launch.Builder, cache, sequences, positions, table *op.Value) launch.Pointer {
	t, tokens := batch{sequences, positions, table, cache.Shape[0]}, b.Tensor(positions).Shape[0]
	return b.Once(t, tokens*wordBytes, func(slots launch.Pointer) {
		b.Launch(spreading(b, "heads", "find_slots", tokens, slotParams{t.paging(b), slots}))
	})
}

// Turns returns the float2 [tokens][pairs] that rotate, in cache.cuh, takes.
// It may be read before await_inputs.
func Turns(b launch.Builder, rope *fuse.Rotation) launch.Pointer {
	positions, frequencies := rope.Positions, rope.Frequencies
	key := struct {
		positions   *op.Value
		frequencies any
		scale       float32
	}{positions, frequencies, rope.Scale}
	if frequencies.Source != nil {
		key.frequencies = frequencies.Source // each layer has a value of its own
	}
	at, pairs := b.Tensor(positions), frequencies.Shape[0]
	return b.Once(key, at.Shape[0]*pairs*2*wordBytes, func(turns launch.Pointer) {
		b.Launch(spreading(b, "heads", "find_turns", at.Shape[0]*pairs,
			turnParams{at.Data, launch.Address(b, frequencies), turns, at.Leading, NewDivisor(pairs), rope.Scale}))
	})
}

func newHeads(b launch.Builder, x launch.Pointer, count int, norm *fuse.Norm) heads {
	if norm == nil {
		return heads{X: x, Count: uint32(count)}
	}
	return heads{x, launch.Address(b, norm.Scale), uint32(count), norm.Epsilon}
}

// FinishQKV does the heads of the projections q, k and v, which are F32. It leaves
// the queries in f.Queries, where q may point too. Without a Cache it does only
// the queries, and without Queries only the cache.
func FinishQKV(b launch.Builder, f fuse.Heads, q, k, v launch.Pointer) {
	var p placeParams
	if f.Cache != nil {
		p.Cache, p.Slots = NewCache(b, f.Cache), Slots(b, f.Cache, f.Sequences, f.Positions, f.Table)
		p.Keys, p.Values = newHeads(b, k, int(p.Cache.Heads), f.KNorm), newHeads(b, v, int(p.Cache.Heads), f.VNorm)
		p.Size = uint32(p.Cache.Size)
	}
	b.Launch(placing(b, f, q, p))
}

// placing completes the parameters of the keys and values with those of the queries and the rotation.
func placing(b launch.Builder, f fuse.Heads, q launch.Pointer, p placeParams) launch.Launch {
	positions := b.Tensor(f.Positions)
	if p.Tokens = positions.Leading; f.Queries != nil {
		p.Queries, p.Out = newHeads(b, q, f.Queries.Shape[1], f.QNorm), launch.Address(b, f.Queries)
		p.Size = uint32(f.Queries.Shape[2])
	}
	if r := f.Rotation; r != nil {
		p.Turns, p.Pairs, p.Halves = Turns(b, r), uint32(r.Frequencies.Shape[0]), launch.Flag(r.Halves)
	}
	tokens, queries, cached := positions.Shape[0], int(p.Queries.Count), int(p.Keys.Count+p.Values.Count)
	p.AllHeads = NewDivisor(queries + cached)
	kernel, size, waves := "place_heads", max(ceilPowerOfTwo(int(p.Size)), waveColumns), tokens*(queries+cached)
	computed := slices.ContainsFunc([]*fuse.Norm{f.QNorm, f.KNorm, f.VNorm}, func(n *fuse.Norm) bool { return n != nil && n.Scale.Source == nil })
	if size <= maxFlashSize && p.Size%4 == 0 && p.Pairs%4 == 0 && !computed {
		if 2*p.Size <= waveColumns && (p.Queries.Count|p.Keys.Count|p.Values.Count)%2 == 0 {
			size, waves = size/2, waves/2 // two heads share a wave
		}
		kernel += "_" + strconv.Itoa(size)
	}
	place := byWaves(b, "heads", kernel, waves, p)
	place.Bytes = int64(tokens) * int64(p.Size) * int64((2*queries+cached)*wordBytes)
	if f.Cache != nil {
		place.Bytes += int64(tokens) * f.Cache.Bytes() / int64(f.Cache.Shape[0]*op.PageSize)
	}
	return place
}

func (l lowering) rope(o op.RoPE) {
	f := fuse.Heads{Queries: l.Out[0], Positions: l.In[1], Rotation: &fuse.Rotation{RoPE: o, Positions: l.In[1], Frequencies: l.In[2]}}
	FinishQKV(l, f, l.in(0), 0, 0)
}

func (l lowering) cacheWrite() {
	FinishQKV(l, fuse.Heads{Cache: l.In[0], Sequences: l.In[3], Positions: l.In[4], Table: l.In[5]}, 0, l.in(1), l.in(2))
}
