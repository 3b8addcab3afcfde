package model

import (
	"strconv"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/limit"
	"github.com/heddle/heddle/llm/internal/pipeline"
	"github.com/heddle/heddle/llm/internal/step"
	"github.com/heddle/heddle/tensor"
)

// A Head is what lies between a model's last layer and [Outputs.Hidden]. With the zero
// value, those are the states of the kept tokens.
type Head struct {
	// Labels name the logits that take the place of each state. An encoder's are those of a
	// text, which is to keep its first token, or with Tags those of each token.
	Labels []string
	Tags   bool

	// Pools says that the graph takes the mean of each text's states, but for those that
	// [step.Unpooled] marks. Every text is then to keep one token.
	Pools bool

	dense []dense
}

// dense is a Dense module of sentence-transformers, which follows the pooling.
type dense struct {
	name  string
	width int
	tanh  bool
}

// ResultWidth returns the length of a row of [Outputs.Hidden].
func (m *Model) ResultWidth() int {
	if len(m.Labels) > 0 {
		return len(m.Labels)
	} else if len(m.dense) > 0 {
		return m.dense[len(m.dense)-1].width
	}
	return m.Width
}

// Generates reports whether the model predicts text.
func (m *Model) Generates() bool {
	return m.Audio == nil && !m.Encoder && len(m.Labels) == 0 && !m.Headless
}

// ReadLabels reads the labels of the model's classifier, and reports whether it has one.
func (k *Keys) ReadLabels() bool {
	if !k.Has(hf.Classifier) {
		return false
	}
	if k.Labels = Get[[]string](k, "classifier.output_labels", nil); len(k.Labels) == 0 {
		for i := range min(max(Schema{Model: k.Model}.Size(hf.Classifier, -2, 1), 1), limit.Labels) {
			k.Labels = append(k.Labels, "LABEL_"+strconv.Itoa(i))
		}
	}
	return true
}

// ReadHead reads an encoder's head. A classifier pools as the argument says, unless the file does.
func (k *Keys) ReadHead(pooling uint32) {
	if k.ReadLabels() {
		k.Tags = k.Pipeline.Problem == pipeline.Tagging
		k.Pools = !k.Tags && uint32(k.Between("classifier.pooling_type", int(pooling), int(hf.PoolMean), int(hf.PoolCLS))) == hf.PoolMean
		return
	}
	for _, name := range hf.DenseNames {
		if !k.Has(name + ".weight") {
			continue
		}
		activation := Get(k, name+"_activation", "identity")
		if activation != "identity" && activation != "tanh" {
			k.Fail(name+"_activation", "is %.40q, which is not supported; these are: identity, tanh", activation)
		}
		k.dense = append(k.dense, dense{name, k.Count(name+"_feat_out", 0, limit.Size), activation == "tanh"})
	}
	// A single state is as cheap to fetch as a mean, and spares the others the last layer.
	k.Pools = len(k.dense) > 0 || k.Pooling != int(hf.PoolCLS) && k.Pooling != int(hf.PoolLast)
}

// Head declares the last matrix of a classifier, given its name in a checkpoint, or any Dense modules.
func (s Schema) Head(classifier string) {
	if len(s.Labels) > 0 {
		s.Linear("cls.output", classifier, len(s.Labels), s.Width)
	}
	width := s.Width
	for _, d := range s.dense {
		s.Linear(d.name, d.name+".linear", d.width, width)
		width = d.width
	}
}

// Conclude ends an encoder, given the last states. A classifier passes them through
// prepare, which may be nil, before its last matrix.
func (b Builder) Conclude(x graph.Value, prepare func(graph.Value) graph.Value) Outputs {
	if b.Pools {
		x = b.mean(x)
	}
	if len(b.Labels) > 0 {
		if prepare != nil {
			x = prepare(x)
		}
		x = b.Linear("cls.output", x)
	}
	for _, d := range b.dense {
		if x = b.Linear(d.name, x); d.tanh {
			x = x.Tanh()
		}
	}
	return Outputs{Hidden: x}
}

// mean gives a row for each text, so that a GPU sends back only those.
func (b Builder) mean(x graph.Value) graph.Value {
	column := func(name step.Input) graph.Value { return b.Input(name).Reshape(-1, 1) }
	zeros := column(step.Kept).Cast(tensor.F32).Scale(0)
	sum := func(rows graph.Value) graph.Value {
		width := rows.Size(1)
		return zeros.Expand(-1, width).ScatterElements(0, column(step.Sequences).Expand(-1, width), rows, graph.ScatterAdd)
	}
	counted := b.Graph.Scalar(1).Sub(column(step.Unpooled).Cast(tensor.F32))
	return sum(x.Mul(counted)).Div(sum(counted))
}

// attendWhole is an encoder's attention. Its sliding window lies half on each side of a token.
func (b Builder) attendWhole(q, k, v graph.Value, scale float32) graph.Value {
	if ends := b.Input(step.Ends); b.SlidingWindow > 0 && b.SlidingWindow/2 < b.Longest-1 {
		q = q.LocalAttention(k, v, ends, max(b.SlidingWindow/2, 1), &graph.LocalOptions{Scale: scale})
	} else {
		q = q.Attention(k, v, &graph.AttentionOptions{Ends: ends, Scale: scale})
	}
	return q.Reshape(-1, b.QueryWidth())
}
