package projector

import (
	"cmp"
	"fmt"
	"image"
	"math"
	"strings"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/picture"
)

// idefics3 is SmolVLM's. An image becomes a grid of square tiles, and one more of the whole.
var idefics3 = kind{
	name: "idefics3", decoders: []string{"llama"}, placeholder: "<image>", token: "<image>",
	read: readIdefics3, lay: layIdefics3,
	forward: func(b builder) graph.Value {
		return b.product("mm.model.fc", "connector.modality_projection.proj", b.join(b.sigLIP("vision_model.")), b.outputWidth)
	},
	format: format{
		modelTypes: []string{"idefics3", "smolvlm"}, prefixes: []string{"vision_model.", "connector."},
		defaults: sigLIPDefaults(1152, 12, 16, 32), resample: lanczos, convert: convertIdefics3,
	},
}

// longestIdefics3 is the longest edge that transformers resizes to, whatever the settings.
const longestIdefics3 = 4096

func readIdefics3(p *Projector, k *model.Keys) {
	readSigLIP(p, k, 2)
	const mostTilesAlong = 16
	p.longestEdge = k.Count("vision.preproc_image_size", p.side, min(longestIdefics3, mostTilesAlong*p.side))
	if p.budget > 0 && p.tileTokens > 0 {
		along := int(math.Sqrt(float64(max(p.budget/p.tileTokens-1, 1))))
		p.longestEdge = min(p.longestEdge, along*p.side)
	}
}

func layIdefics3(p *Projector, size image.Point) layout {
	// fit gives the longer side a length, and the other its share of that, rounded up to a multiple.
	fit := func(size image.Point, length, multiple int) image.Point {
		aspect := float64(size.X) / float64(size.Y)
		round := func(n float64) int { return max((int(n)+multiple-1)/multiple*multiple, 1) }
		if size.X >= size.Y {
			return image.Pt(length, round(float64(length)/aspect))
		}
		return image.Pt(round(float64(length)*aspect), length)
	}
	// The image is resized twice, as it was in training: to the longest edge, and then to whole tiles.
	first := fit(size, p.longestEdge, 2)
	second := fit(first, (p.longestEdge+p.side-1)/p.side*p.side, p.side)
	second = image.Pt(max(second.X, p.side), max(second.Y, p.side))
	grid, square := second.Div(p.side), image.Pt(p.side, p.side)
	if second == square {
		grid = image.Point{}
	}

	const border = "<fake_token_around_image>"
	var text strings.Builder
	for at := range points(grid) {
		if fmt.Fprintf(&text, "%s<row_%d_col_%d>%s", border, at.Y+1, at.X+1, p.token); at.X == grid.X-1 {
			text.WriteString("\n")
		}
	}
	if text.Len() > 0 {
		text.WriteString("\n")
	}
	text.WriteString(border + "<global-img>" + p.token + border)

	return layout{grid.X*grid.Y + 1, square, text.String(), func(whole *picture.RGB) (tiles []tile) {
		whole = whole.Resize(first, picture.Lanczos).Resize(second, picture.Lanczos)
		for at := range points(grid) {
			tiles = append(tiles, tile{whole, at.Mul(p.side)})
		}
		return append(tiles, tile{RGB: whole.Resize(square, picture.Lanczos)})
	}}
}

func convertIdefics3(c *conversion) {
	convertSigLIP(c)
	c.set("projector.scale_factor", cmp.Or(c.config.Int("scale_factor"), 2))
	side := c.vision.Int("image_size")
	tile, _ := c.processor.Object("max_image_size")
	tile.Require("longest_edge", float64(side))
	c.processor.Require("do_image_splitting", true)
	size, _ := c.processor.Object("size")
	c.set("preproc_image_size", cmp.Or(size.Int("longest_edge"), 4*side))
}
