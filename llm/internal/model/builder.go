package model

import (
	"cmp"
	"fmt"
	"iter"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/step"
	"github.com/heddle/heddle/tensor"
)

// A Program is what one graph of a model is built for.
type Program struct {
	// Input returns a named input of the step, or the zero Value if this program has
	// none. A model declares an input by asking for it.
	Input func(step.Input) graph.Value

	Memory  *Memory    // of a decoder
	Longest int        // the context that the model is loaded for
	Enter   func(Site) // is called before the ops of each site are added
}

// Outputs are the results of a step.
type Outputs struct {
	Hidden graph.Value // [kept, ResultWidth]: see [Head]
	Logits graph.Value // [scored, Vocabulary], of a decoder
	Masked bool        // the model itself rules tokens out, with logits of -Inf

	// Carried is what an MTP block reads of each kept token, [kept, CarriedWidth]. By default it is Hidden.
	Carried graph.Value
}

// A Site is a part of a model that can have devices of its own.
type Site struct {
	Layer   int
	Experts bool // the layer's routed experts, rather than the rest of it
}

// Build adds one step of a model that was opened to g.
func (m *Model) Build(g *graph.Graph, p Program) (Outputs, error) {
	b := Builder{pass: &pass{Model: m, Program: p, Graph: g, unused: m.stepWeights()}}
	p.Enter(Site{})
	if b.positions = p.Input(step.Positions); !m.Encoder {
		b.sequences = p.Input(step.Sequences)
	}
	if 0 < m.LongRoPE && m.LongRoPE < p.Longest {
		b.longPositions = b.positions.Mul(p.Input(step.Long))
		b.shortPositions = b.positions.Sub(b.longPositions)
	}
	b.readImageInputs()
	out := m.definition.Forward(b)
	out.Carried = cmp.Or(out.Carried, out.Hidden)
	for name := range b.unused {
		b.err = cmp.Or(b.err, g.Err(), fmt.Errorf("the forward pass of %s does not use %q", m.Architecture, name))
	}
	return out, cmp.Or(b.err, g.Err())
}

// A pass is the state of building one forward pass. Like a graph, it keeps its first error.
type pass struct {
	*Model
	Program
	Graph *graph.Graph

	// Of the tokens that go through the present layer. The last two are for LongRoPE's tables.
	sequences, positions, longPositions, shortPositions graph.Value
	imageInputs
	groups *pass // the same for the first token of each one's group, once that is needed

	unused map[string]tensor.Source
	err    error
}

// A Builder writes the forward pass of one block, or of what lies outside the blocks.
// It takes names as the block's [Schema] does.
type Builder struct {
	*pass
	Attention
	Index  int // of the block
	prefix string
}

func (b Builder) Block(i int) Builder { return Builder{b.pass, b.Attentions[i], i, blockPrefix(i)} }

func (b Builder) Blocks() iter.Seq[Builder] {
	return func(yield func(Builder) bool) {
		for i := range b.Layers {
			if i == b.Stateful { // only the kept tokens have come this far
				for _, list := range []*graph.Value{&b.sequences, &b.positions, &b.longPositions, &b.shortPositions} {
					*list = Pick(*list, b.Input(step.Kept))
				}
				b.keepImageInputs()
			}
			if b.Enter(Site{Layer: i}); b.err != nil || !yield(b.Block(i)) {
				return
			}
		}
	}
}

// Keep drops the rows of x whose final hidden state is not needed. It does so in the last
// layer with attention or a recurrent state of its own, and in any other it returns x.
func (b Builder) Keep(x graph.Value) graph.Value {
	if b.Index != b.Stateful-1 || b.Pools {
		return x
	}
	return Pick(x, b.Input(step.Kept))
}

// Pick returns the given rows of x, or x itself if either is the zero Value.
func Pick(x, rows graph.Value) graph.Value {
	if x == (graph.Value{}) || rows == (graph.Value{}) {
		return x
	}
	return x.Gather(0, rows)
}

// Lookup picks the rows of a table by an input.
func (b Builder) Lookup(name string, indices step.Input) graph.Value {
	return b.Weight(name+".weight").Gather(0, b.Input(indices))
}

// Embed gives the tokens' embeddings times a scale. Where the step brings embeddings
// of its own, such as an image's, those stand in as they are.
func (b Builder) Embed(scale float32) graph.Value {
	x := b.Lookup("token_embd", step.Tokens)
	if scale != 1 {
		x = x.Scale(scale)
	}
	if rows := b.Input(step.Embedded); rows != (graph.Value{}) {
		x = rows.Reshape(-1, 1).Where(b.imageRows(0, rows), x)
	}
	return x
}

// Linear applies a matrix, and the scale and bias that it may have.
func (b Builder) Linear(name string, x graph.Value) graph.Value {
	return b.PartOfLinear(name, x, whole)
}

// PartOfLinear gives some outputs of a fused matrix. It slices the weights and not the
// result, so that backends fuse it like any other Linear.
func (b Builder) PartOfLinear(name string, x graph.Value, p Part) graph.Value {
	y := x.Linear(b.PartOf(name+".weight", p))
	if b.Has(name + ".scale") {
		y = y.Mul(b.Weight(name + ".scale"))
	}
	if b.Has(name + ".bias") {
		y = y.Add(b.PartOf(name+".bias", p))
	}
	return y
}

func (b Builder) RMSNorm(name string, x graph.Value) graph.Value {
	return x.RMSNorm(b.Weight(name+".weight"), b.Epsilon)
}

func (b Builder) LayerNorm(name string, x graph.Value) graph.Value {
	var bias graph.Value
	if b.Has(name + ".bias") {
		bias = b.Weight(name + ".bias")
	}
	return x.LayerNorm(b.Weight(name+".weight"), bias, b.Epsilon)
}

// An Activation is a method such as graph.Value.SiLU.
type Activation func(graph.Value) graph.Value

func (b Builder) FeedForward(x graph.Value, activation Activation) graph.Value {
	return b.Linear("ffn_down", activation(b.Linear("ffn_up", x)))
}

// GatedFeedForward takes the suffix of its tensors' names.
func (b Builder) GatedFeedForward(suffix string, x graph.Value, activation Activation) graph.Value {
	return b.Linear("ffn_down"+suffix, activation(b.Linear("ffn_gate"+suffix, x)).Mul(b.Linear("ffn_up"+suffix, x)))
}

// Predict ends a decoder. A model without an output matrix ties it to the embedding.
func (b Builder) Predict(hidden graph.Value) Outputs {
	b.prefix = ""
	name := "output"
	if !b.Has(OutputName) {
		name = "token_embd"
	}
	return Outputs{Hidden: hidden, Logits: b.Linear(name, Pick(hidden, b.Input(step.Scored)))}
}
