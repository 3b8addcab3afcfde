// Package whisper covers Whisper: an encoder of audio, and a decoder that attends to it.
package whisper

import (
	"fmt"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/limit"
	"github.com/heddle/heddle/llm/internal/step"
)

var Family = model.Family{
	Architectures: []string{"whisper"},
	Listens:       true,
	Read:          read,
	Formats:       []hf.Format{format},
	Tiny:          tiny,
	Synthetic:     synthetic,
}

type whisper struct {
	*model.Audio
	layers, feedForward int // of the encoder
	attention           model.Attention

	suppressed, suppressedFirst []int
}

// These are several times what any model has.
const maxBands, maxPositions, maxVocabulary = 512, 1 << 13, 1 << 18

func read(k *model.Keys) model.Definition {
	w := &whisper{Audio: new(model.Audio)}
	w.Listener, k.Audio = w, w.Audio
	w.Bands, w.Positions = k.Count("audio.num_mel_bins", 0, maxBands), k.Count("audio.context_length", 0, maxPositions)
	w.layers, w.feedForward = k.Count("audio.block_count", 0, limit.Layers), k.Count("audio.feed_forward_length", 0, limit.Size)
	heads := k.Count("audio.attention.head_count", 0, k.Width)
	w.attention = model.Attention{Heads: heads, KVHeads: heads, HeadSize: k.Width / heads}

	if k.Vocabulary > maxVocabulary {
		k.Fail("vocab_size", "must be at most %d", maxVocabulary)
	}
	w.FirstTimestamp = int32(k.Vocabulary - w.Positions - 1)
	w.End = int32(k.Count("end_token_id", 0, int(w.FirstTimestamp)-1))
	w.LatestStart = int32(k.Between("max_initial_timestamp_index", w.Positions, 0, w.Positions))
	w.Multilingual = model.Get(k, "multilingual", true)
	w.suppressed, w.suppressedFirst = model.Get[[]int](k, "suppress_tokens", nil), model.Get[[]int](k, "begin_suppress_tokens", nil)
	return w
}

// The encoder's blocks, and its last matrices, which give each block of the decoder its keys and values.
func encoderBlock(i int) string { return fmt.Sprintf("%sblk.%d.", model.AudioPrefix, i) }
func crossBlock(i int) string   { return fmt.Sprintf("%scross.%d.", model.AudioPrefix, i) }

const taps = 3 // of both convolutions

func (w *whisper) Tensors(s model.Schema) {
	block := func(l model.Schema, inner int) {
		l.LayerNorm("attn_norm", "self_attn_layer_norm")
		l.QKV("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
		l.Linear("attn_output", "self_attn.out_proj", s.Width, l.QueryWidth())
		l.LayerNorm("ffn_norm", "final_layer_norm")
		l.Linear("ffn_up", "fc1", inner, s.Width)
		l.Linear("ffn_down", "fc2", s.Width, inner)
	}
	s.Embedding("decoder.embed_tokens")
	s.Tensor("position_embd.weight", "decoder.embed_positions.weight", s.Context, s.Width)
	for l := range s.Blocks("decoder.layers") {
		block(l, l.FeedForwardWidth())
		l.LayerNorm("cross_attn_norm", "encoder_attn_layer_norm")
		l.Linear("cross_attn_q", "encoder_attn.q_proj", l.QueryWidth(), s.Width)
		l.Linear("cross_attn_output", "encoder_attn.out_proj", s.Width, l.QueryWidth())
		cross := s.Under(crossBlock(l.Index), fmt.Sprintf("decoder.layers.%d.encoder_attn.", l.Index), l.Attention)
		cross.Linear("attn_k", "k_proj", l.KeyWidth(), s.Width)
		cross.Linear("attn_v", "v_proj", l.KeyWidth(), s.Width)
	}
	s.LayerNorm("output_norm", "decoder.layer_norm")
	s.Output()

	e := s.Under(model.AudioPrefix, "encoder.", w.attention)
	for i, channels := range []int{w.Bands, s.Width} {
		name, from := fmt.Sprintf("stem.%d", i), fmt.Sprintf("conv%d", i+1)
		e.Tensor(name+".weight", from+".weight", s.Width, channels, taps).Random(0, 0.05)
		e.Tensor(name+".bias", from+".bias", s.Width).Random(0, 0.2)
	}
	e.Tensor("position_embd.weight", "embed_positions.weight", w.Positions, s.Width)
	for i := range w.layers {
		block(s.Under(encoderBlock(i), fmt.Sprintf("encoder.layers.%d.", i), w.attention), w.feedForward)
	}
	e.LayerNorm("output_norm", "layer_norm")
}

func (w *whisper) Listen(b model.Builder, features graph.Value) {
	b.Enter(model.Site{})
	e, x := b.Under(model.AudioPrefix, w.attention), features.Transpose().Unsqueeze(0)
	for i, stride := range []int{1, model.FramesPerPosition} {
		name := fmt.Sprintf("stem.%d", i)
		options := graph.ConvOptions{Stride: [2]int{stride}, Padding: [2]int{taps / 2}, Bias: e.Weight(name + ".bias")}
		x = x.Conv1D(e.Weight(name+".weight"), &options).GELU()
	}
	x = x.Squeeze(0).Transpose().Add(e.Weight("position_embd.weight"))
	for i := range w.layers {
		b.Enter(model.Site{Layer: i * b.Layers / w.layers}) // a pipeline divides both halves alike
		l := b.Under(encoderBlock(i), w.attention)
		q, k, v := l.QKV(l.LayerNorm("attn_norm", x))
		x = x.Add(l.Linear("attn_output", q.Attention(k, v, nil).Reshape(-1, l.QueryWidth())))
		x = x.Add(l.FeedForward(l.LayerNorm("ffn_norm", x), graph.Value.GELU))
	}
	x = e.LayerNorm("output_norm", x)
	for l := range b.Blocks() {
		cross := b.Under(crossBlock(l.Index), l.Attention)
		l.KeepAudio(l.SplitHeads(cross.Linear("attn_k", x)), l.SplitHeads(cross.Linear("attn_v", x)))
	}
}

func (w *whisper) Forward(b model.Builder) model.Outputs {
	x := b.Embed(1).Add(b.Lookup("position_embd", step.Positions))
	for l := range b.Blocks() {
		q, k, v := l.QKV(l.LayerNorm("attn_norm", x))
		x = x.Add(l.Linear("attn_output", l.Attend(q, k, v, graph.PagedOptions{})))
		q = l.SplitHeads(l.Linear("cross_attn_q", l.LayerNorm("cross_attn_norm", x)))
		x = l.AddOutput(x, "cross_attn_output", l.AttendAudio(q))
		x = x.Add(l.FeedForward(l.LayerNorm("ffn_norm", x), graph.Value.GELU))
	}
	out := b.Predict(b.LayerNorm("output_norm", x))
	out.Logits, out.Masked = w.applyRules(b, out.Logits), true
	return out
}
