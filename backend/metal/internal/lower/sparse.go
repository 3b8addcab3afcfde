package lower

import (
	"slices"

	"github.com/heddle/heddle/internal/op"
)

const (
	scoredTokens = 128 // bounds the scores of groups that are stored at once
	sparseHeads  = 4   // of a threadgroup that attends
)

type groupingParams struct {
	paging        pagingParams
	k, firstToken int32
}

// mostGroups returns those of a sequence that fills the page table of a node.
func mostGroups(n *op.Node) int { return n.In[4].Shape[1] * op.PageGroups }

func writeIndex(n *op.Node) Dispatch {
	return dispatch("write_index", append(slices.Clone(n.In), Fault), func(counts []int) (groupingParams, Grid) {
		return groupingParams{paging: paging(n.In[1], n.In[0], n.In[4], op.PagedAttention{}, counts)}, threadEach(n.In[1].Elements(counts))
	})
}

func topGroups(n *op.Node, o op.TopGroups) (all []Dispatch) {
	q := n.In[0]
	for first := 0; first < q.Shape[0]; first += scoredTokens {
		round := func(counts []int) (p groupingParams, tokens int) {
			p = groupingParams{paging(q, n.In[1], n.In[4], op.PagedAttention{}, counts), int32(o.K), int32(first)}
			return p, min(max(q.Size(0, counts)-first, 0), scoredTokens)
		}
		score := dispatch("score_groups", append(slices.Clone(n.In), Scratch, Fault), func(counts []int) (groupingParams, Grid) {
			p, tokens := round(counts)
			return p, Grid{min(tokens, 1) * covering(mostGroups(n), defaultThreads), tokens, 1}
		}).withWork(defaultThreads * q.Shape[1:].Elements())
		choose := dispatch("choose_groups", []*op.Value{Scratch, n.In[3], n.Out[0], Fault}, func(counts []int) (groupingParams, Grid) {
			p, tokens := round(counts)
			return p, Grid{tokens, 1, 1}
		})
		all = append(all, score, choose)
	}
	return all
}

func attendSparsely(n *op.Node, o op.SparseAttention) Dispatch {
	return dispatch("attend_sparsely", operandsOf(n, Fault), func(counts []int) (groupingParams, Grid) {
		p := paging(n.In[0], n.In[1], n.In[4], op.PagedAttention{Scale: o.Scale}, counts)
		return groupingParams{paging: p, k: int32(n.In[5].Shape[1])}, Grid{int(p.tokens), int(p.heads.kvHeads), covering(int(p.heads.heads/p.heads.kvHeads), sparseHeads)}
	}).withWork(sparseHeads * 2 * n.In[0].Shape[2] * n.In[5].Shape[1] * op.PageSize / op.PageGroups)
}
