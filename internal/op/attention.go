package op

import (
	"math"
	"slices"

	"github.com/heddle/heddle/tensor"
)

// Attention mixes values by the softmax of Scale × query · key. Its operands are
// queries [tokens, heads, size], and keys and values [keys, kvHeads, size];
// all three may have a batch axis before those. Query head h uses KV head
// h / (heads / kvHeads). A query whose scores are all -Inf gives zeros.
type Attention struct {
	Scale float32

	// Causal hides later keys. There are as many keys as tokens.
	Causal bool

	// Ragged adds an I32 operand [sequences], the running totals of the lengths
	// of sequences that lie end to end, with no batch axis. A token sees only its
	// own sequence. The run fails unless the totals rise, or stay level, from 0
	// to exactly the number of tokens.
	Ragged bool

	// Masked adds an F32 operand that is added to the scores. It broadcasts to
	// [batch, heads, tokens, keys], where only batch may vary.
	Masked bool
}

// needHeads checks queries against the heads and size of their keys.
func needHeads(q *Value, kvHeads, size int) {
	heads := q.Shape[len(q.Shape)-2]
	need(q.Shape.RowLength() == size, "queries of %d do not match keys of %d", q.Shape.RowLength(), size)
	need(heads%kvHeads == 0, "%d heads do not divide among %d KV heads", heads, kvHeads)
}

func (o Attention) infer(in []*Value) []*Value {
	q, k := in[0], in[1]
	needType(tensor.F32, q, k)
	need(len(q.Shape) == 3 || len(q.Shape) == 4, "%v must have 3 or 4 axes", q)
	needRank(len(q.Shape), k)
	needShape(in[2], tensor.F32, k.Dim, k.Shape...)
	t := len(q.Shape) - 3 // the axis of tokens
	needHeads(q, k.Shape[t+1], k.Shape[t+2])
	need(t == 0 || q.Dim == k.Dim && q.Shape[0] == k.Shape[0], "queries and keys must have the same batch axis")
	if o.Causal || o.Ragged {
		need(q.Dim == k.Dim && q.Shape[t] == k.Shape[t], "there must be a key for each token")
	}
	need(!o.Ragged || !o.Masked, "attention cannot be both ragged and masked")
	if o.Ragged {
		needRank(3, q)
		needRank(1, in[3])
		needType(tensor.I32, in[3])
	}
	if o.Masked {
		needFixedAxis(q, t)
		needFixedAxis(k, t)
		needType(tensor.F32, in[3])
		scores := &Value{Dim: q.Dim, Shape: slices.Concat(q.Shape[:t], []int{q.Shape[t+1], q.Shape[t], k.Shape[t]})}
		dim, shape := broadcast(0, scores, in[3])
		need(dim == scores.Dim && slices.Equal(shape, scores.Shape), "the mask must broadcast to %v", scores)
	}
	return like(q)
}

func (o Attention) splits(n *Node) []Split {
	heads := len(n.In[0].Shape) - 2
	s := Split{cutting(n, heads, heads, heads), heads, n.In[1].Shape[heads]}
	if mask := n.In[len(n.In)-1].Shape; o.Masked && len(mask) >= 3 && mask[len(mask)-3] > 1 {
		s.In[3] = len(mask) - 3
	}
	return []Split{s}
}

func (o Attention) eval(in, out []Array) { o.evalWithin(LocalAttention{}, in, out) }

// evalWithin also applies the radius and the bias of local, if it has them.
func (o Attention) evalWithin(local LocalAttention, in, out []Array) {
	q, k, v := in[0], in[1], in[2]
	t := len(q.Shape) - 3
	tokens, heads, keys, kvHeads := q.Shape[t], q.Shape[t+1], k.Shape[t], k.Shape[t+1]
	var ends []float64
	if o.Ragged {
		ends = append([]float64{0}, in[3].Data...)
		need(slices.IsSorted(ends) && ends[len(ends)-1] == float64(tokens),
			"%w: the sequences' ends %v do not rise to %d", ErrIndex, ends[1:], tokens)
	}
	for r := range q.rows() {
		batch, token, head := r/heads/tokens, r/heads%tokens, r%heads
		first, end := 0, keys
		if o.Ragged {
			next, _ := slices.BinarySearch(ends, float64(token+1))
			first, end = int(ends[next-1]), int(ends[next])
		}
		if o.Causal {
			end = token + 1
		}
		if local.Radius > 0 {
			first, end = max(first, token-local.Radius), min(end, token+local.Radius+1)
		}
		var mix mixture
		for j := first; j < end; j++ {
			row := (batch*keys+j)*kvHeads + head/(heads/kvHeads)
			score := float64(o.Scale) * dot(q.row(r), k.row(row))
			if o.Masked {
				score += *in[3].at(batch, head, token, j)
			}
			if local.Biased {
				score += in[4].row(head)[local.Radius+j-token]
			}
			mix.add(score, v.row(row))
		}
		mix.sum(out[0].row(r))
	}
}

// A mixture is what one query sees.
type mixture struct {
	scores []float64
	values [][]float64
}

func (m *mixture) add(score float64, value []float64) {
	m.scores, m.values = append(m.scores, score), append(m.values, value)
}

func (m *mixture) sum(out []float64) {
	if math.IsInf(ReduceMax.of(m.scores), -1) {
		return
	}
	softmax(m.scores)
	for j, value := range m.values {
		for i, x := range value {
			out[i] += m.scores[j] * x
		}
	}
}
