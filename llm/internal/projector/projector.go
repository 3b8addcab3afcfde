// Package projector turns images into embeddings for a decoder. A projector is a vision
// encoder with the layers that lead from it to the decoder's width, in a GGUF file of
// its own, as llama.cpp's mmproj files are.
//
// Each kind is one function that names its weights as it uses them, in GGUF and in a
// checkpoint. Loading, conversion and the tests' tiny projectors all follow from that.
package projector

import (
	"cmp"
	"errors"
	"fmt"
	"image"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/modelfile"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/limit"
	"github.com/heddle/heddle/llm/internal/picture"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// A kind is one value of clip.projector_type.
type kind struct {
	name     string
	decoders []string // the architectures that it serves

	// placeholder is what a chat template writes for an image, and token the special
	// token that holds the place of each embedding.
	placeholder, token string

	read    func(*Projector, *model.Keys) // takes the settings that not all kinds have
	lay     func(*Projector, image.Point) layout
	forward func(builder) graph.Value
	format
}

var kinds = []*kind{&gemma3, &gemma4, &gemma4Unified, &idefics3, &qwen3VL}

// A layout is how an image is shown to the model.
type layout struct {
	tiles int         // each of which is encoded alone
	tile  image.Point // the size of one, in pixels
	text  string      // for the prompt, with the kind's token once for each tile
	cut   func(*picture.RGB) []tile
}

// A tile is the part of an image that begins at a point.
type tile struct {
	*picture.RGB
	origin image.Point
}

// oneTile is the layout of an image that is resized and encoded whole.
func oneTile(size image.Point, filter picture.Filter, text string) layout {
	return layout{1, size, text, func(p *picture.RGB) []tile { return []tile{{RGB: p.Resize(size, filter)}} }}
}

// A Projector is safe for concurrent use once it is loaded.
type Projector struct {
	*kind
	Images model.Images

	width, layers, heads, feedForward int
	outputWidth                       int // the decoder's
	side, patch                       int // in pixels: of the images that it was trained on, and of a patch
	merge                             int // patches along the side of a token
	epsilon                           float32
	mean, deviation                   []float32 // of each channel, where 1 is full brightness

	// budget is the most tokens for an image, or 0 for the kind's default. A tile has
	// at most tileTokens.
	budget, tileTokens int

	longestEdge   int    // that Idefics 3 resizes to
	leastPixels   int    // that Qwen enlarges to
	deep          []bool // which of Qwen's layers also feed one of the decoder's
	bidirectional bool   // the decoder lets an image's tokens see each other

	inputs []input
	encoder
}

// These bound a file's settings, far above any real one's, and with them an image's memory.
const maxSide, maxPatch, maxMerge, maxTokens, maxTilePixels = 1 << 13, 128, 16, 1 << 14, 1 << 25

const architecture, filePrefix = "clip", "mmproj-"

// FileOf returns the name that the projector has beside a model's file.
func FileOf(name string) string {
	if prefix, _, _, ok := modelfile.ParseShard(name); ok {
		name = prefix + ".gguf"
	}
	folder, base := filepath.Split(name)
	return folder + filePrefix + base
}

// IsFile reports whether a name is one that [FileOf] gives.
func IsFile(name string) bool { return strings.HasPrefix(filepath.Base(name), filePrefix) }

// Beside opens the projector that lies beside a model's file. Without one, the error is [fs.ErrNotExist].
func Beside(model *gguf.File) (*gguf.File, error) {
	if model.FS == nil {
		return nil, fs.ErrNotExist
	}
	return gguf.OpenFS(model.FS, FileOf(model.Name))
}

// Open describes the projector in a file, which must stay open until it is loaded. An
// image becomes at most budget tokens, unless that is 0. The decoder may be nil.
func Open(file *gguf.File, decoder *model.Model, budget int) (*Projector, error) {
	p, err := read(file.Metadata, decoder, budget)
	if err != nil {
		return nil, err
	}
	used := map[string]bool{}
	err = p.build(weights{
		shape: func(t *model.Tensor) tensor.Shape {
			if found, ok := file.Tensor(t.Name); ok {
				return append(tensor.Shape{}, found.Shape()...)
			}
			return nil
		},
		source: func(want *model.Tensor) (tensor.Source, error) {
			t, ok := file.Tensor(want.Name)
			switch used[want.Name] = true; {
			case !ok:
				return nil, fmt.Errorf("tensor %q is missing", want.Name)
			case !slices.Equal(t.Shape(), want.Shape):
				return nil, fmt.Errorf("tensor %q has the shape %v, but the projector needs %v", want.Name, t.Shape(), want.Shape)
			case !quant.Supported(t.Type()):
				return nil, fmt.Errorf("tensor %q has the type %v, which is not supported", want.Name, t.Type())
			}
			return t, nil
		},
	})
	for _, t := range file.Tensors {
		if forAudio := strings.HasPrefix(t.Name, "a.") || strings.HasPrefix(t.Name, "mm.a."); !used[t.Name] && !forAudio {
			err = cmp.Or(err, fmt.Errorf("tensor %q is no part of a %s projector, so this variant is not supported", t.Name, p.name))
		}
	}
	if fed := p.Images.Width/p.outputWidth - 1; err == nil && decoder != nil && fed > 0 {
		if fed > decoder.Layers || !strings.HasPrefix(decoder.Architecture, "qwen3vl") {
			err = fmt.Errorf("it feeds %d of the model's layers, which this model does not take", fed)
		}
	}
	return p, err
}

// Make returns the tensors of a projector with some settings, as fill makes them. It
// gets the optional ones whose names end in one of the suffixes.
func Make(metadata *gguf.Metadata, suffixes []string, fill func(*model.Tensor) (tensor.Source, error)) (tensors []gguf.Tensor, err error) {
	p, err := read(metadata, nil, 0)
	if err != nil {
		return nil, err
	}
	err = p.build(weights{
		shape: func(t *model.Tensor) tensor.Shape {
			if slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(t.Name, suffix) }) {
				return tensor.Shape{}
			}
			return nil
		},
		source: func(t *model.Tensor) (tensor.Source, error) {
			source, err := fill(t)
			tensors = append(tensors, t.Written(source))
			return source, err
		},
	})
	return tensors, err
}

// Check refuses the settings of a projector that cannot run.
func Check(metadata *gguf.Metadata) error {
	_, err := read(metadata, nil, 0)
	return err
}

// read takes the settings.
func read(metadata *gguf.Metadata, decoder *model.Model, budget int) (*Projector, error) {
	if name, _ := gguf.Get[string](metadata, "general.architecture"); name != architecture {
		return nil, fmt.Errorf("its architecture is %.40q, so it is no projector", name)
	}
	if budget < 0 || budget > maxTokens {
		return nil, fmt.Errorf("an image's tokens must be from 0 to %d, not %d", maxTokens, budget)
	}
	k := &model.Keys{Model: &model.Model{Architecture: architecture}, Metadata: metadata}
	name := cmp.Or(model.Get(k, "vision.projector_type", ""), model.Get(k, "projector_type", ""))
	i := slices.IndexFunc(kinds, func(k *kind) bool { return k.name == name })
	if i < 0 {
		var names []string
		for _, k := range kinds {
			names = append(names, k.name)
		}
		return nil, fmt.Errorf("the projector type %.40q is not supported; these are: %s", name, strings.Join(names, ", "))
	}
	p := &Projector{kind: kinds[i], budget: budget}
	p.width, p.outputWidth = k.Count("vision.embedding_length", 0, 1<<16), k.Count("vision.projection_dim", 0, limit.Size)
	if p.layers = k.Between("vision.block_count", 0, 0, limit.Layers); p.layers > 0 {
		p.heads, p.feedForward = k.Count("vision.attention.head_count", 0, p.width), k.Count("vision.feed_forward_length", 0, limit.Size)
		if p.width%p.heads != 0 {
			k.Fail("vision.attention.head_count", "does not divide the width of %d", p.width)
		}
	}
	p.side, p.patch = k.Count("vision.image_size", 0, maxSide), k.Count("vision.patch_size", 0, maxPatch)
	p.epsilon = float32(k.Positive("vision.attention.layer_norm_epsilon", 0))
	p.mean, p.deviation = model.Get[[]float32](k, "vision.image_mean", nil), model.Get[[]float32](k, "vision.image_std", nil)
	if len(p.mean) != 3 || len(p.deviation) != 3 || !(slices.Min(p.deviation) > 0) {
		k.Fail("vision.image_std", "and image_mean must have three values each, the first all positive")
	}
	if model.Get(k, "use_silu", false) {
		k.Fail("use_silu", "names a variant that is not supported")
	}
	// Gemma 4's smaller models are the causal ones, and llama.cpp's files have no key for that.
	p.bidirectional = decoder == nil || !decoder.HasTensor("per_layer_token_embd.weight")
	if k.Err() != nil {
		return nil, k.Err()
	}
	switch p.read(p, k); {
	case k.Err() != nil:
		return nil, k.Err()
	case p.tileTokens > maxTokens || int64(p.tileTokens)*int64(p.unit()*p.unit()) > maxTilePixels:
		return nil, errors.New("its images are larger than is supported")
	case budget > 0 && budget < p.tileTokens:
		return nil, fmt.Errorf("an image takes at least %d tokens, not %d", p.tileTokens, budget)
	case decoder != nil && (!slices.Contains(p.decoders, decoder.Architecture) || decoder.Width != p.outputWidth):
		return nil, fmt.Errorf("it is for a %s model of width %d, not a %s model of width %d",
			strings.Join(p.decoders, " or "), p.outputWidth, decoder.Architecture, decoder.Width)
	}
	return p, nil
}

// unit returns the pixels along the side of a token.
func (p *Projector) unit() int { return p.patch * p.merge }

// Placeholder returns what a chat template writes for an image.
func (p *Projector) Placeholder() string { return p.placeholder }

// Token returns the spelling of the special token that holds an embedding's place.
func (p *Projector) Token() string { return p.token }
