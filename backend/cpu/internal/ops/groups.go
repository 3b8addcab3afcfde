package ops

import (
	"slices"

	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/view"
)

const (
	// roundTokens is how many tokens of a batch are scored, or attend sparsely, before the
	// next ones begin. It bounds the memory for what passes between the steps of those ops.
	roundTokens = 32

	// scoredGroups are the keys in one item of scoring.
	scoredGroups = 256
)

// eachRound calls add for each round of a batch, with the function that gives its tokens in a run.
func eachRound(batch *op.Value, add func(tokens func(counts []int) interval)) {
	for first := 0; first < batch.Shape[0]; first += roundTokens {
		add(func(counts []int) interval {
			return interval{first, max(first, min(first+roundTokens, batch.Size(0, counts)))}
		})
	}
}

// An index is stored as its shape says.
func (b builder) indexWrite() {
	p, index, keys, size := b.paging(b.In[0], b.In[2], b.In[3], b.In[4]), b.floats(b.In[0]), b.floats(b.In[1]), b.In[0].Shape[2]
	tokens := func(counts []int) int {
		p.begin(counts)
		return b.In[1].Size(0, counts)
	}
	b.eachRow(tokens, size, func(_, token int) {
		sequence, position := p.place(token)
		slot := p.page(sequence, position/op.PageSize)*op.PageSize + position%op.PageSize
		if position%op.GroupSize == op.GroupSize-1 {
			copy(rowOf(index, slot/op.GroupSize, size), rowOf(keys, token, size))
		}
	})
}

// A groupScorer multiplies the keys of an index by panels of queries. A tile is as many
// tokens of one sequence as fill a panel with their heads.
type groupScorer struct {
	*paging
	k                *vec.Kernels
	index, queries   []float32
	heads, size      int
	scores           vec.Matrix // for each token of the round
	round            interval
	tiles            []scoredTile
	spans            int // of scoredGroups, in the longest tile
	panels, products [][]float32
	runs             [][]vec.Run
}

type scoredTile struct {
	interval
	sequence, groups int
}

func (b builder) topGroups(o op.TopGroups) {
	q, index := b.In[0], b.In[1]
	p, heads, size := b.paging(index, b.In[2], b.In[3], b.In[4]), q.Shape[1], q.Shape[2]
	most, columns, tokens := p.tableColumns*op.PageGroups, vec.RoundUp(heads, b.k.PanelWidth), min(q.Shape[0], roundTokens)
	s := &groupScorer{
		paging: p, k: b.k, index: b.floats(index), queries: b.floats(q), heads: heads, size: size,
		scores: matrix(b.scratch(tokens*most), most), tiles: step.Scratch[scoredTile](b.Builder, tokens),
		panels: b.workerScratch(columns * size), products: b.workerScratch(2 * columns * scoredGroups), runs: step.WorkerScratch[vec.Run](b.Builder, 1),
	}
	chosen, room := b.ints(b.Out[0]), min(most, 2*o.K+16)
	ranks := step.WorkerScratch[rank](b.Builder, 2*room)
	choose := func(worker, i int) {
		_, position := p.place(s.round.lo + i)
		whole, list := op.WholeGroups(position), rowOf(chosen, s.round.lo+i, o.K)
		if whole <= o.K {
			for g := range list {
				if list[g] = -1; g < whole {
					list[g] = int32(g)
				}
			}
			return
		}
		kept := ranks[worker][:min(room, whole)]
		b.topMany(o.K, kept, ranks[worker][room:], s.scores.Row(i, whole))
		for g := range list {
			list[g] = kept[g].index()
		}
		slices.Sort(list)
	}
	eachRound(q, func(round func([]int) interval) {
		var work step.Work
		b.Add(step.Step{Name: b.name + " scores", Task: s.task, Begin: func(counts []int) step.Work {
			p.begin(counts)
			work = s.plan(round(counts), o.K)
			return work
		}})
		b.Add(step.Step{Name: b.name, Task: choose, Begin: func([]int) step.Work {
			return step.Work{Items: s.round.len(), Bytes: 4*int64(s.round.len()*o.K) + work.Operations/int64(heads*size)*2}
		}})
	})
}

// plan makes tiles of the tokens that have more than k groups to choose from.
func (s *groupScorer) plan(round interval, k int) (work step.Work) {
	s.round, s.tiles, s.spans = round, s.tiles[:0], 0
	for token := round.lo; token < round.hi; token++ {
		sequence, position := s.place(token)
		groups, last := op.WholeGroups(position), len(s.tiles)-1
		if groups <= k {
			continue
		}
		if last >= 0 && s.tiles[last].hi == token && s.tiles[last].sequence == sequence && (s.tiles[last].len()+1)*s.heads <= s.k.PanelWidth {
			s.tiles[last].hi, s.tiles[last].groups = token+1, max(s.tiles[last].groups, groups)
		} else {
			s.tiles = append(s.tiles, scoredTile{interval{token, token + 1}, sequence, groups})
			work.Bytes += 4 * int64(groups*s.size)
		}
		s.spans = max(s.spans, step.Ceil(groups, scoredGroups))
		work.Operations += 2 * int64(groups*s.heads*s.size)
	}
	work.Items = len(s.tiles) * s.spans
	return work
}

func (s *groupScorer) task(worker, item int) {
	tile := s.tiles[item%len(s.tiles)]
	groups := part(item/len(s.tiles), tile.groups, scoredGroups)
	if groups.empty() {
		return
	}
	rows := tile.len() * s.heads
	columns := vec.RoundUp(rows, s.k.PanelWidth)
	packTransposed(s.k, s.panels[worker], matrix(s.queries, s.size).From(tile.lo*s.heads, 0), rows, s.size)
	byGroup, byHead := matrix(s.products[worker], columns), matrix(s.products[worker][columns*scoredGroups:], scoredGroups)
	p := vec.Product{B: vec.Panels{Data: view.Bytes(s.panels[worker]), Stride: s.size}, Panels: columns / s.k.PanelWidth, Runs: s.runs[worker]}
	p.Runs[0] = vec.Run{Depth: s.size}
	for g := groups.lo; g < groups.hi; g += op.PageGroups {
		p.A = matrix(s.index, s.size).From(s.page(tile.sequence, g/op.PageGroups)*op.PageGroups, 0)
		p.C, p.Rows = byGroup.From(g-groups.lo, 0), min(op.PageGroups, groups.hi-g)
		s.k.Multiply(&p)
	}
	s.k.Transpose(byHead, byGroup, groups.len(), columns)
	for row := range rows {
		sum, own := s.scores.From(tile.lo-s.round.lo+row/s.heads, groups.lo).Row(0, groups.len()), byHead.Row(row, groups.len())
		if row%s.heads == 0 {
			s.k.Unary(op.ReLU, sum, own)
		} else {
			s.k.Unary(op.ReLU, own, own)
			s.k.Binary(op.Add, sum, sum, own)
		}
	}
}
