package projector

import (
	"cmp"
	"image"
	"math"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/picture"
)

// gemma3 squeezes any image into one square. The model's own token for an embedding lies
// past the end of many files' vocabularies, so padding holds the place.
var gemma3 = kind{
	name: "gemma3", decoders: []string{"gemma3"}, placeholder: "<start_of_image>", token: "<pad>",
	read: func(p *Projector, k *model.Keys) {
		readSigLIP(p, k, 4)
		p.Images.Whole = p.tileTokens
	},
	lay: func(p *Projector, _ image.Point) layout {
		return oneTile(image.Pt(p.side, p.side), picture.Bilinear, "\n\n<start_of_image>"+p.token+"<end_of_image>\n\n")
	},
	forward: forwardGemma3,
	format: format{
		modelTypes: []string{"gemma3"}, prefixes: []string{"vision_tower.", "multi_modal_projector."},
		oldNames: []string{"vision_tower.vision_model.", "vision_tower."}, unconverted: []string{"vision_tower.head."},
		defaults: sigLIPDefaults(768, 12, 12, 16), resample: bilinear, convert: convertGemma3,
	},
}

func forwardGemma3(b builder) graph.Value {
	x := b.group(b.sigLIP("vision_tower.")).Mean(1).Reshape(-1, b.width)
	x = b.rmsNorm("mm.soft_emb_norm", "multi_modal_projector.mm_soft_emb_norm", x, hf.PlusOne)
	matrix := b.fetch(b.tensor("mm.input_projection.weight", "multi_modal_projector.mm_input_projection_weight", b.width, b.outputWidth))
	if matrix != nil {
		matrix = derive.Transpose(matrix)
	}
	return x.Linear(b.g.Weight(matrix))
}

func convertGemma3(c *conversion) {
	convertSigLIP(c)
	side := c.vision.Int("image_size")
	size, _ := c.processor.Object("size")
	size.Require("height", float64(side))
	size.Require("width", float64(side))
	c.processor.Require("do_pan_and_scan", false)
	along := int(math.Sqrt(float64(max(cmp.Or(c.config.Int("mm_tokens_per_image"), 256), 1))))
	c.set("projector.scale_factor", side/c.vision.Size("patch_size", maxPatch)/along)
}
