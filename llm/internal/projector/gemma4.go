package projector

import (
	"cmp"
	"fmt"
	"image"
	"math"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/internal/readat"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/picture"
	"github.com/heddle/heddle/tensor"
)

// gemma4 keeps an image's shape, and resizes it to a budget of tokens. Padding holds their
// places, since that is the token whose per-layer embeddings they get.
var gemma4 = kind{
	name: "gemma4v", decoders: []string{"gemma4"}, placeholder: "<|image|>", token: "<pad>",
	read: func(p *Projector, k *model.Keys) {
		readGemma4(p, k)
		p.Images.OnlyInWindows = true
		p.mean, p.deviation = []float32{0.5, 0.5, 0.5}, []float32{0.5, 0.5, 0.5} // the encoder's first step
	},
	lay: layGemma4, forward: forwardGemma4,
	format: format{
		modelTypes: []string{"gemma4"}, prefixes: []string{"vision_tower.", "embed_vision."}, oldNames: []string{".linear.weight", ".weight"},
		defaults: map[string]any{
			"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 16, "num_attention_heads": 12, "num_key_value_heads": 12,
			"head_dim": 64, "patch_size": 16, "pooling_kernel_size": 3, "rms_norm_eps": 1e-6,
		},
		resample: bicubic, unnormalized: true, convert: convertGemma4,
	},
}

// gemma4Unified has no encoder: each token is a large patch, embedded for the decoder.
var gemma4Unified = kind{
	name: "gemma4uv", decoders: gemma4.decoders, placeholder: gemma4.placeholder, token: gemma4.token,
	read: func(p *Projector, k *model.Keys) {
		readGemma4(p, k)
		p.patch, p.merge = p.unit(), 1
	},
	lay: layGemma4, forward: forwardGemma4Unified,
	format: format{
		modelTypes: []string{"gemma4_unified"}, prefixes: []string{"vision_embedder.", "embed_vision."},
		oldNames: []string{"vision_embedder.", "embed_vision.", ".multimodal_embedder.", "."},
		defaults: map[string]any{"mm_embed_dim": 3840, "patch_size": 16, "pooling_kernel_size": 3, "rms_norm_eps": 1e-6, "intermediate_size": 0},
		resample: bicubic, unnormalized: true,
		convert: func(c *conversion) { c.setGemma4(c.vision.Int("mm_embed_dim"), 0, 0) },
	},
}

const gemma4Tokens, gemma4Base = 280, 100.0

func readGemma4(p *Projector, k *model.Keys) {
	p.merge = k.Count("vision.projector.scale_factor", 3, maxMerge)
	const mostTrained = 1120
	p.tileTokens = cmp.Or(min(p.budget, mostTrained), k.Count("vision.image_tokens", gemma4Tokens, mostTrained))
	if model.Get(k, "vision.bidirectional", p.bidirectional) {
		p.Images.Whole = p.tileTokens
	}
}

func layGemma4(p *Projector, size image.Point) layout {
	unit := float64(p.unit())
	factor := math.Sqrt(float64(p.tileTokens) * unit * unit / (float64(size.X) * float64(size.Y)))
	grid := image.Pt(int(factor*float64(size.X)/unit), int(factor*float64(size.Y)/unit))
	switch {
	case grid.Y == 0:
		grid = image.Pt(min(size.X/size.Y, p.tileTokens), 1)
	case grid.X == 0:
		grid = image.Pt(1, min(size.Y/size.X, p.tileTokens))
	}
	return oneTile(image.Pt(max(grid.X, 1), max(grid.Y, 1)).Mul(p.unit()), picture.Bicubic, "<|image>"+p.token+"<image|>")
}

func forwardGemma4(b builder) graph.Value {
	const tower = "vision_tower."
	column, row := b.coordinates()
	x := b.embedPatches("v.patch_embd.weight", tower+"patch_embedder.input_proj.weight", b.pixels(), b.channelsFirst)
	x = x.Add(b.positionsByAxis(tower+"patch_embedder.position_embedding_table", column, row))

	// The first half of a head turns with the column, and the second with the row.
	frequencies, halves := b.g.Weight(derive.Vector(b.frequencies(gemma4Base))), &graph.RoPEOptions{Halves: true}
	rotate := func(heads graph.Value) graph.Value {
		size := heads.Size(2)
		return heads.Slice(2, 0, size/2).RoPE(column, frequencies, halves).Concat(2, heads.Slice(2, size/2, size).RoPE(row, frequencies, halves))
	}
	for l := range b.blocks(tower + "encoder.layers") {
		h := l.rmsNorm("ln1", "input_layernorm", x)
		project := func(role string) graph.Value {
			return l.splitHeads(l.clipped("attn_"+role, "self_attn."+role+"_proj", h, b.width))
		}
		q := rotate(l.rmsNorm("attn_q_norm", "self_attn.q_norm", project("q")))
		k := rotate(l.rmsNorm("attn_k_norm", "self_attn.k_norm", project("k")))
		h = l.clipped("attn_out", "self_attn.o_proj", l.attend(q, k, l.plainRMSNorm(project("v")), 1), b.width)
		x = x.Add(l.rmsNorm("attn_post_norm", "post_attention_layernorm", h))

		h = l.rmsNorm("ln2", "pre_feedforward_layernorm", x)
		h = l.clipped("ffn_gate", "mlp.gate_proj", h, b.feedForward).GELUTanh().Mul(l.clipped("ffn_up", "mlp.up_proj", h, b.feedForward))
		x = x.Add(l.rmsNorm("ffn_post_norm", "post_feedforward_layernorm", l.clipped("ffn_down", "mlp.down_proj", h, b.width)))
		if l.has("out_scale.weight", "layer_scalar") {
			x = x.Mul(l.weight(l.tensor("out_scale.weight", "layer_scalar", 1).Random(1, 0.1)))
		}
	}
	x = b.group(x).Mean(1).Reshape(-1, b.width).Scale(float32(math.Sqrt(float64(b.width))))
	if b.has("v.std_bias", tower+"std_bias") {
		x = x.Sub(b.weight(b.tensor("v.std_bias", tower+"std_bias", b.width))).Mul(b.weight(b.tensor("v.std_scale", tower+"std_scale", b.width)))
	}
	return b.projectGemma4(x)
}

func forwardGemma4Unified(b builder) graph.Value {
	const embedder, torchEpsilon = "embed_vision.", 1e-5
	norm := func(number int, from string, x graph.Value, transforms ...hf.Transform) graph.Value {
		name, size := fmt.Sprint("v.patch_norm.", number), x.Size(-1)
		return x.LayerNorm(b.scale(name, embedder+from, size, transforms...), b.bias(name, embedder+from, size, transforms...), torchEpsilon)
	}
	x := norm(1, "patch_ln1", b.pixels(), b.channelsFirst)
	x = x.Linear(b.weight(b.tensor("v.patch_embd.weight", embedder+"patch_dense.weight", b.width, x.Size(-1)).Via(b.channelsFirst)))
	x = norm(2, "patch_ln2", x.Add(b.bias("v.patch_embd", embedder+"patch_dense", b.width)))
	column, row := b.coordinates()
	return b.projectGemma4(norm(3, "pos_norm", x.Add(b.positionsByAxis(embedder+"pos_embedding", column, row, axesFirst))))
}

func (b builder) projectGemma4(x graph.Value) graph.Value {
	return b.product("mm.input_projection", "embed_vision.embedding_projection", b.plainRMSNorm(x), b.outputWidth)
}

// positionsByAxis adds a row of one table for the column, and of another for the row.
func (b builder) positionsByAxis(from string, column, row graph.Value, transforms ...hf.Transform) graph.Value {
	const name = "v.position_embd.weight"
	reach := b.tileTokens * b.merge // in an image that is one token high
	rows := b.size(name, from, -2, reach) * b.size(name, from, -3, 2) / 2
	if rows < reach {
		b.err = cmp.Or(b.err, fmt.Errorf("tensor %q has %d positions, too few for %d tokens", name, rows, b.tileTokens))
	}
	tables := b.fetch(b.tensor(name, from, 2, rows, b.width).Via(transforms...).Random(0, 0.2))
	if tables == nil {
		return graph.Value{}
	}
	table := func(axis int) graph.Value {
		return b.g.Weight(derive.Sliced{Source: derive.Reshape(tables, tensor.Shape{2 * rows, b.width}), Start: axis * rows, End: axis*rows + reach})
	}
	return table(0).Gather(0, column).Add(table(1).Gather(0, row))
}

// clipped is a product whose input and output the smaller models hold to ranges.
func (b builder) clipped(name, from string, x graph.Value, out int) graph.Value {
	if !b.has(name+".input_min", from+".input_min") {
		return b.product(name, from, x, out)
	}
	bound := func(suffix string, typical float64) float32 {
		var value [1]float32
		if source := b.fetch(b.tensor(name+suffix, from+suffix, 1).Via(hf.StoredAs()).Random(typical, 0.1)); source != nil {
			b.err = readat.Full(derive.Widen(source), view.Bytes(value[:]), 0)
		}
		return value[0]
	}
	x = x.Clamp(bound(".input_min", -2), bound(".input_max", 2))
	return b.product(name, from, x, out).Clamp(bound(".output_min", -2), bound(".output_max", 2))
}

// channelsFirst is for weights that a checkpoint orders by pixel, and then by channel.
func (b builder) channelsFirst(w *hf.Weights, name string, shape tensor.Shape, read hf.Reader) tensor.Source {
	area := b.patch * b.patch
	stored := tensor.Shape{3 * area}
	if len(shape) > 1 {
		stored = tensor.Shape{shape[0], 3 * area}
	}
	byPixel := func(name string, shape tensor.Shape) tensor.Source { return derive.Reshape(read(name, stored), shape) }
	return derive.Reshape(hf.Transposed(w, name, tensor.Shape{shape.Elements() / (3 * area), 3, area}, byPixel), shape)
}

// axesFirst is for tables of positions that a checkpoint keeps as [positions, 2, width].
func axesFirst(w *hf.Weights, name string, shape tensor.Shape, read hf.Reader) tensor.Source {
	rows, width := shape[1], shape[2]
	stored := func(name string, shape tensor.Shape) tensor.Source {
		return derive.Reshape(read(name, tensor.Shape{rows, 2, width}), shape)
	}
	return derive.Reshape(hf.Regroup(0, 0, rows, 2, 1)(w, name, tensor.Shape{2 * rows, width}, stored), shape)
}

func convertGemma4(c *conversion) {
	v := c.vision
	width, heads := v.Int("hidden_size"), v.Size("num_attention_heads", maxSide)
	v.Require("hidden_activation", "gelu_pytorch_tanh")
	v.Require("num_key_value_heads", float64(heads))
	v.Require("head_dim", float64(width/heads))
	rope, _ := v.Object("rope_parameters")
	rope.Require("rope_theta", gemma4Base)
	hf.SetKey(c.metadata, "clip.use_gelu", true)
	c.setGemma4(width, v.Int("num_hidden_layers"), heads)
}

func (c *conversion) setGemma4(width, layers, heads int) {
	const unusedSide = 224 // llama.cpp requires one
	c.setEncoder(width, layers, heads, unusedSide, c.vision.Float("rms_norm_eps"))
	c.set("projector.scale_factor", c.vision.Int("pooling_kernel_size"))
	c.set("image_tokens", cmp.Or(c.processor.Int("max_soft_tokens"), gemma4Tokens))
	text, _ := c.config.Object("text_config")
	c.set("bidirectional", hf.Get[any](text, "use_bidirectional_attention") == "vision")
}
