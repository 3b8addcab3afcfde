package projector

import (
	"image"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
)

// readSigLIP takes the settings of an encoder whose tiles are all one square.
func readSigLIP(p *Projector, k *model.Keys, merge int) {
	if p.merge = k.Count("vision.projector.scale_factor", merge, maxMerge); p.side/p.patch%p.merge != 0 || p.side < p.patch {
		k.Fail("vision.projector.scale_factor", "does not divide the %d patches of a side", p.side/p.patch)
	}
	p.tileTokens = (p.side / p.unit()) * (p.side / p.unit())
}

// sigLIP is the encoder of Idefics 3 and Gemma 3. It gives a row for each patch.
func (b builder) sigLIP(from string) graph.Value {
	x := b.embedPatches("v.patch_embd.weight", from+"embeddings.patch_embedding.weight", b.pixels())
	x = x.Add(b.bias("v.patch_embd", from+"embeddings.patch_embedding", b.width))
	table := b.weight(b.tensor("v.position_embd.weight", from+"embeddings.position_embedding.weight", b.tileTokens*b.merge*b.merge, b.width))
	x = x.Add(table.Gather(0, perPatch(b, func(at, grid image.Point) int32 { return int32(at.Y*grid.X + at.X) })))
	for l := range b.blocks(from + "encoder.layers") {
		h := l.layerNorm("ln1", "layer_norm1", x)
		project := func(role string) graph.Value {
			return l.splitHeads(l.linear("attn_"+role, "self_attn."+role+"_proj", h, b.width))
		}
		x = x.Add(l.linear("attn_out", "self_attn.out_proj", l.attend(project("q"), project("k"), project("v"), 0), b.width))

		up, down := "ffn_up", "ffn_down"
		if b.width != b.feedForward && l.size("ffn_down.weight", "", -1, 0) == b.width { // early files swap the names
			up, down = down, up
		}
		h = l.linear(up, "mlp.fc1", l.layerNorm("ln2", "layer_norm2", x), b.feedForward)
		x = x.Add(l.linear(down, "mlp.fc2", h.GELUTanh(), b.width))
	}
	return b.layerNorm("v.post_ln", from+"post_layernorm", x)
}

func sigLIPDefaults(width, layers, heads, patch int) map[string]any {
	return map[string]any{
		"hidden_size": width, "intermediate_size": 3072, "num_hidden_layers": layers, "num_attention_heads": heads,
		"image_size": 224, "patch_size": patch, "layer_norm_eps": 1e-6,
	}
}

func convertSigLIP(c *conversion) {
	v := c.vision
	v.Require("hidden_act", "gelu_pytorch_tanh")
	c.setEncoder(v.Int("hidden_size"), v.Int("num_hidden_layers"), v.Int("num_attention_heads"), v.Int("image_size"), v.Float("layer_norm_eps"))
	hf.SetKey(c.metadata, "clip.use_gelu", true)
}
