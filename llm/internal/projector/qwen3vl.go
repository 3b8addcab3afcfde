package projector

import (
	"cmp"
	"fmt"
	"image"
	"math"
	"slices"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/picture"
)

// qwen3VL serves Qwen 3.5 and Qwen4 too. An image keeps about its own size, within bounds.
var qwen3VL = kind{
	name: "qwen3vl_merger", decoders: []string{"qwen3vl", "qwen3vlmoe", "qwen35", "qwen35moe", "qwen4exp"},
	placeholder: "<|vision_start|><|image_pad|><|vision_end|>", token: "<|image_pad|>",
	read: readQwen3VL, lay: layQwen3VL, forward: forwardQwen3VL,
	format: format{
		modelTypes: []string{"qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe", "qwen4", "qwen4_moe", "qwen4_exp"}, prefixes: []string{"visual."},
		defaults: map[string]any{
			"hidden_size": 1152, "intermediate_size": 4304, "depth": 27, "num_heads": 16,
			"patch_size": 16, "spatial_merge_size": 2, "num_position_embeddings": 2304,
		},
		resample: bicubic, convert: convertQwen3VL,
	},
}

const (
	// The published models take up to 16,384 tokens. This many hold a screen of 1920×1080 as it is.
	qwenTokens = 2048
	// They enlarge an image to 256×256.
	qwenLeastPixels = 1 << 16
	qwenBase        = 10000.0
)

func readQwen3VL(p *Projector, k *model.Keys) {
	p.merge, p.Images.MultiAxis = k.Count("vision.spatial_merge_size", 2, maxMerge), true
	area := p.unit() * p.unit()
	most := max(k.Count("vision.image_max_pixels", math.MaxInt32, math.MaxInt32)/area, 1)
	p.tileTokens = min(cmp.Or(p.budget, qwenTokens), most)
	p.leastPixels = min(k.Count("vision.image_min_pixels", qwenLeastPixels, math.MaxInt32), p.tileTokens*area)
	p.deep = model.Get[[]bool](k, "vision.is_deepstack_layers", nil)
}

func layQwen3VL(p *Projector, size image.Point) layout {
	unit, width, height := float64(p.unit()), float64(size.X), float64(size.Y)
	tokensAlong := func(round func(float64) float64, x, y float64) image.Point {
		return image.Pt(int(round(x/unit)), int(round(y/unit)))
	}
	grid := tokensAlong(math.RoundToEven, width, height)
	if grid.X*grid.Y > p.tileTokens {
		shrink := math.Sqrt(width * height / (float64(p.tileTokens) * unit * unit))
		grid = tokensAlong(math.Floor, width/shrink, height/shrink)
	} else if grid.X*grid.Y*p.unit()*p.unit() < p.leastPixels {
		grow := math.Sqrt(float64(p.leastPixels) / (width * height))
		grid = tokensAlong(math.Ceil, width*grow, height*grow)
	}
	// Rounding up may have passed the budget, and then the longer side gives way.
	short, long := &grid.Y, &grid.X
	if grid.Y > grid.X {
		short, long = long, short
	}
	*short = min(max(*short, 1), p.tileTokens)
	*long = min(max(*long, 1), p.tileTokens / *short)
	return oneTile(grid.Mul(p.unit()), picture.Bicubic, p.placeholder)
}

func forwardQwen3VL(b builder) graph.Value {
	// The patches are those of two frames of a video, which for an image are the same.
	pixels := b.pixels()
	frame := func(name string, i int) graph.Value {
		return b.embedPatches(name, "visual.patch_embed.proj.weight", pixels, hf.Half(2, i), hf.StoredAs(b.width, 3, 1, b.patch, b.patch))
	}
	x := frame("v.patch_embd.weight", 0).Add(b.bias("v.patch_embd", "visual.patch_embed.proj", b.width)).Add(frame("v.patch_embd.weight.1", 1))
	x = b.addStretchedPositions(x, "visual.pos_embed.weight")

	// The first half of the pairs turn with the row, and the rest with the column.
	column, row := b.coordinates()
	turning, halves := b.frequencies(qwenBase), &graph.RoPEOptions{Halves: true}
	still := make([]float32, len(turning))
	byRow, byColumn := b.g.Weight(derive.Vector(slices.Concat(turning, still))), b.g.Weight(derive.Vector(slices.Concat(still, turning)))
	rotate := func(heads graph.Value) graph.Value {
		return heads.RoPE(row, byRow, halves).RoPE(column, byColumn, halves)
	}

	var deep []graph.Value // for the decoder's first layers
	for l := range b.blocks("visual.blocks") {
		q, k, v := l.fusedQKV(l.layerNorm("ln1", "norm1", x))
		x = x.Add(l.linear("attn_out", "attn.proj", l.attend(rotate(q), rotate(k), v, 0), b.width))
		h := l.linear("ffn_up", "mlp.linear_fc1", l.layerNorm("ln2", "norm2", x), b.feedForward)
		x = x.Add(l.linear("ffn_down", "mlp.linear_fc2", h.GELUTanh(), b.width))
		if l.index < len(b.deep) && b.deep[l.index] {
			m := builder{pass: b.pass, name: fmt.Sprintf("v.deepstack.%d.", l.index), from: fmt.Sprintf("visual.deepstack_merger_list.%d.", len(deep))}
			deep = append(deep, m.merger("fc1", "fc2", m.layerNorm("norm", "norm", b.join(x))))
		}
	}
	m := builder{pass: b.pass, from: "visual.merger."}
	if x = m.merger("mm.0", "mm.2", b.join(m.layerNorm("v.post_ln", "norm", x))); deep == nil {
		return x
	}
	return x.Concat(1, deep...)
}

func (b builder) merger(first, second string, x graph.Value) graph.Value {
	return b.linear(second, "linear_fc2", b.linear(first, "linear_fc1", x, x.Size(-1)).GELU(), b.outputWidth)
}

// fusedQKV slices the weights and not the result, as [model.Builder.PartOfLinear] does.
func (b builder) fusedQKV(x graph.Value) (q, k, v graph.Value) {
	matrix := b.fetch(b.tensor("attn_qkv.weight", "attn.qkv.weight", 3*b.width, b.width))
	bias := b.fetch(b.tensor("attn_qkv.bias", "attn.qkv.bias", 3*b.width))
	if b.err != nil {
		return x, x, x
	}
	project := func(i int) graph.Value {
		part := model.Span(0, i*b.width, b.width)
		return b.splitHeads(x.Linear(b.g.Weight(part(matrix))).Add(b.g.Weight(part(bias))))
	}
	return project(0), project(1), project(2)
}

// addStretchedPositions interpolates a square table of positions, whose corners are the tile's.
func (b builder) addStretchedPositions(x graph.Value, from string) graph.Value {
	side := max(b.side/b.patch, 1)
	table := b.weight(b.tensor("v.position_embd.weight", from, side*side, b.width).Random(0, 0.2))
	// tap returns the entry of the table before (0) or after (1) a patch along an axis, and its share.
	tap := func(at, patches, which int) (int, float64) {
		before, past := math.Modf(float64(at*(side-1)) / float64(max(patches-1, 1)))
		return min(int(before)+which, side-1), 1 - math.Abs(past-float64(which))
	}
	for corner := range points(image.Pt(2, 2)) {
		entry := func(at, grid image.Point) (int32, float32) {
			column, across := tap(at.X, grid.X, corner.X)
			row, down := tap(at.Y, grid.Y, corner.Y)
			return int32(row*side + column), float32(across * down)
		}
		indices := perPatch(b, func(at, grid image.Point) int32 { i, _ := entry(at, grid); return i })
		shares := perPatch(b, func(at, grid image.Point) float32 { _, share := entry(at, grid); return share })
		x = x.Add(table.Gather(0, indices).Mul(shares.Reshape(-1, 1)))
	}
	return x
}

func convertQwen3VL(c *conversion) {
	v := c.vision
	v.Require("hidden_act", "gelu_pytorch_tanh")
	rope, _ := v.Object("rope_parameters")
	rope.Require("rope_theta", qwenBase)
	layers := v.Size("depth", maxSide)
	side := int(math.Sqrt(float64(v.Size("num_position_embeddings", maxTilePixels)))) * v.Int("patch_size")
	c.setEncoder(v.Int("hidden_size"), layers, v.Int("num_heads"), side, 1e-6)
	hf.SetKey(c.metadata, "clip.use_gelu", true)
	c.set("spatial_merge_size", v.Int("spatial_merge_size"))

	deep := make([]bool, layers)
	if c.weights.Has("visual.deepstack_merger_list.0.norm.weight") {
		listed := hf.Get[[]int](v.WithDefaults(map[string]any{"deepstack_visual_indexes": []int{8, 16, 24}}), "deepstack_visual_indexes")
		if !slices.IsSorted(listed) {
			v.Fail("deepstack_visual_indexes are supported only in order")
		}
		for i := range deep {
			deep[i] = slices.Contains(listed, i)
		}
	}
	c.set("is_deepstack_layers", deep)

	size, _ := c.processor.Object("size")
	c.set("image_min_pixels", cmp.Or(c.processor.Int("min_pixels"), size.Int("shortest_edge"), qwenLeastPixels))
	c.set("image_max_pixels", cmp.Or(c.processor.Int("max_pixels"), size.Int("longest_edge"), 1<<24))
}
