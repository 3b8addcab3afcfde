// Package qwen4 covers Qwen4 and its preview, Qwen3.8-Flash-Next. It has the layers of Qwen 3.5,
// with sparse attention, several residual streams in place of the norms, and in most models
// a table of embeddings for hashed n-grams.
package qwen4

import (
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/qwen35"
)

const architecture = "qwen4exp"

var Family = model.Family{
	Architectures: []string{architecture},
	RoPE:          model.Halves,
	Read:          read,
	Formats:       formats,
	Tiny:          tiny,
	Synthetic:     synthetic,
}

type qwen4 struct {
	parts qwen35.Parts
	streams
	indexer
	ngrams *ngrams // or nil
}

// gateKey is heddle's own. llama.cpp's files all have the sigmoid.
const gateKey = "ssm.output_gate"

var gates = map[string]model.Activation{"sigmoid": graph.Value.Sigmoid, "silu": graph.Value.SiLU}

func read(k *model.Keys) model.Definition {
	gate := gates[model.Get(k, gateKey, "sigmoid")]
	if gate == nil {
		k.Fail(gateKey, "must be sigmoid or silu")
	}
	m := qwen4{parts: qwen35.ReadParts(k, gate), streams: readStreams(k), indexer: readIndexer(k), ngrams: readNgrams(k)}
	const ratios = "attention.compress_ratios"
	for i, ratio := range model.PerLayer(k, ratios, model.Get[[]int](k, ratios, nil)) {
		if !m.parts.Recurs(i) && ratio != graph.GroupSize {
			k.Fail(ratios, "must be %d in each layer with attention, but is %d in layer %d", graph.GroupSize, ratio, i)
		}
	}
	if k.LongRoPE > 0 {
		k.Fail("rope.scaling.type", "is longrope, which the indexer does not support")
	}
	k.Recurrent, k.Indexed = true, true
	return m
}

func (m qwen4) Tensors(s model.Schema) {
	s.Embedding("embed_tokens")
	for l := range s.Blocks("layers") {
		if m.ngrams.at(l.Index) {
			m.ngrams.tensors(s, l, m.streams)
		}
		m.blockTensors(l, m.parts.Recurs(l.Index))
	}
	m.streams.tensors(s, "output_hc", "hyper_connection_mixer", false)
	s.Output()
	m.mtpTensors(s)
}

func (m qwen4) blockTensors(l model.Schema, recurrent bool) {
	m.streams.tensors(l, "hc_attn", "attn_hyper_connection", true)
	m.streams.tensors(l, "hc_ffn", "mlp_hyper_connection", true)
	if m.parts.Tensors(l, recurrent); !recurrent {
		m.indexer.tensors(l)
	}
}

func (m qwen4) Forward(b model.Builder) model.Outputs {
	x := m.copies(b.Embed(1))
	for l := range b.Blocks() {
		if m.ngrams.at(l.Index) {
			x = x.Add(m.ngrams.forward(l, m.streams, x))
		}
		x = m.layer(l, x, m.parts.Recurs(l.Index))
	}
	return m.predict(b, "output_hc", x)
}

func (m qwen4) layer(l model.Builder, x graph.Value, recurrent bool) graph.Value {
	h, shares := m.mix(l, "hc_attn", x)
	if recurrent {
		h = l.Linear("ssm_out", l.Keep(m.parts.GatedDelta(l, h)))
	} else {
		q, k, v, gate := qwen35.GatedHeads(l, h)
		h = l.AttendSparsely(q, k, v, m.topGroups(l, h)).Mul(gate.Sigmoid())
		h = l.Linear("attn_output", l.Keep(h))
	}
	x = inject(l.Keep(x), h, l.Keep(shares))

	if h, shares = m.mix(l, "hc_ffn", x); l.Experts == 0 {
		h = l.GatedFeedForward("", h, graph.Value.SiLU)
	} else {
		h = l.Mixture(h, graph.GateSiLU).Add(qwen35.SharedExpert(l, h))
	}
	return inject(x, h, shares)
}

// predict mixes the streams for the last time. An MTP block reads them as they were.
func (m qwen4) predict(b model.Builder, name string, x graph.Value) model.Outputs {
	hidden, _ := m.mix(b, name, x)
	out := b.Predict(hidden)
	out.Carried = x
	return out
}
