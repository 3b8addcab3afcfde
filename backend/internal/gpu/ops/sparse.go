package ops

import (
	"math"

	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
)

const (
	sparseModule = "ops/sparse"

	// The scores of a batch's groups are stored for as many tokens at a time as fit in this.
	groupScoreBytes = 64 << 20

	// In a batch of more than this, so many tokens share each key that is scored.
	maxLoneScoredTokens, scoredTileTokens = 32, 32

	// The blocks that a multiprocessor holds of the kernels that score and attend.
	scoringBlocks, attendingBlocks = 4, 2
)

// pagedBatch returns the batch of an op whose operand i is a cache or an index.
func (l lowering) pagedBatch(i int) batch { return batch{l.In[2], l.In[3], l.In[4], l.In[i].Shape[0]} }

// reaches returns each token's Reach, of sparse.cu. It may be read before await_inputs.
func (l lowering) reaches(t batch) launch.Pointer {
	type key struct{ batch }
	tokens := l.axis(t.positions, 0).bound
	return l.Once(key{t}, tokens*2*wordBytes, func(reaches launch.Pointer) {
		l.Launch(spreading(l, "sparse", "find_reaches", tokens, reachParams{t.paging(l), reaches}))
	})
}

func (l lowering) placeInIndex(f fuse.IndexPlacement) {
	p := placeParams{
		Keys: newHeads(l, launch.Address(l, f.K), 1, f.KNorm), Size: uint32(f.Cache.Shape[2]),
		Index: launch.Address(l, f.Cache), Slots: Slots(l, f.Cache, f.Sequences, f.Positions, f.Table),
	}
	if f.KeyRotation != nil {
		p.KeyTurns = Turns(l, f.KeyRotation)
	}
	l.Launch(placing(l, f.Heads, launch.Address(l, f.Q), p))
}

func (l lowering) topGroups(o op.TopGroups) {
	q, t, target := l.In[0], l.pagedBatch(1), l.Target()
	tokens, pages := l.axis(q, 0).bound, t.table.Shape[1]
	rowBytes, tile := pages*op.PageGroups*wordBytes, 1
	round := min(max(groupScoreBytes/rowBytes, 1), tokens, math.MaxUint16)
	if round > maxLoneScoredTokens {
		tile = scoredTileTokens
	}
	p := indexParams{
		Index: l.in(1), Queries: l.in(0), Reaches: l.reaches(t), Scores: l.Scratch(round * rowBytes), Lists: l.out(0), Paging: t.paging(l),
		Heads: int32(q.Shape[1]), Size: int32(q.Shape[2]), K: int32(o.K), TileTokens: int32(tile),
	}
	kernel, scored := "score_groups", pages*op.PageGroups > o.K
	if rows := tokens * q.Shape[1]; scored && tile > 1 && target.Wavefront == 0 {
		kernel, p.Halves, p.Powers = "score_tiles", l.Scratch(rows*op.MaxSparseSize*halfBytes), l.Scratch(rows*wordBytes)
		l.Launch(byWaves(l, "sparse", "round_queries", launch.Blocks(rows, 8), p))
	}
	for first := 0; first < tokens; first += round {
		count := min(round, tokens-first)
		p.FirstToken, p.EndToken = int32(first), int32(first+count)
		if tiles := launch.Blocks(count, tile); scored {
			blocks := min(launch.Blocks(pages, sparseWaves), launch.Blocks(min(tiles, scoringBlocks)*2*target.Multiprocessors, tiles))
			l.Launch(launch.Launch{Module: sparseModule, Kernel: kernel, Grid: launch.Grid{blocks, tiles}, Threads: sparseWaves * target.Wave, Params: p})
		}
		l.Launch(launch.Launch{Module: sparseModule, Kernel: "choose_groups", Grid: launch.Grid{count}, Threads: maxThreads, Params: p})
	}
}

// sparseAttention multiplies by the sigmoid of a gate, unless that is nil.
func (l lowering) sparseAttention(gate *op.Value) {
	t, cache, target := l.pagedBatch(1), NewCache(l, l.In[1]), l.Target()
	tokens, heads, size, k := l.axis(l.In[0], 0).bound, l.In[0].Shape[1], int(cache.Size), l.In[5].Shape[1]
	group := heads / int(cache.Heads)
	squads := launch.Blocks(group, sparseSquad)
	allSquads := squads * int(cache.Heads)
	parts := min(launch.Blocks(k+1, stepGroups*sparseWaves), max(attendingBlocks*target.Multiprocessors/max(tokens*allSquads, 1), 1), maxSparseParts)
	p := sparseParams{
		Queries: l.in(0), Lists: l.in(5), Gate: launch.Address(l, gate), Reaches: l.reaches(t), Out: l.out(0), Cache: cache, Paging: t.paging(l),
		Heads: int32(heads), Group: int32(group), SquadSize: int32(launch.Blocks(group, squads)), Squads: int32(squads),
		K: int32(k), Parts: int32(parts), Scale: l.Op.(op.SparseAttention).Scale * math.Log2E,
	}
	if parts > 1 {
		p.Partials = l.Scratch(tokens * heads * parts * (size + 4) * wordBytes)
	}
	l.launchMain(launch.Launch{Module: sparseModule, Kernel: "attend_sparsely", Grid: launch.Grid{tokens, allSquads, parts}, Threads: sparseWaves * target.Wave, Params: p})
	if parts > 1 {
		l.Launch(byWaves(l, "sparse", "merge_sparse", tokens*heads*size/8, p))
	}
}
