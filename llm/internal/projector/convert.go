package projector

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/modelfile"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/safetensors"
	"github.com/heddle/heddle/tensor"
)

// A format describes the checkpoints that have a kind of projector.
type format struct {
	modelTypes  []string
	prefixes    []string // of its tensors' names, after "model."
	oldNames    []string // as in [hf.Format]
	unconverted []string // prefixes of tensors that it does not use

	defaults     map[string]any // of vision_config
	resample     float64        // the filter that its layout uses
	unnormalized bool           // its pixels run from 0 to 1
	convert      func(*conversion)
}

// Pillow's numbers for its filters.
const lanczos, bilinear, bicubic = 1, 2, 3

// A conversion is a checkpoint's settings, and the GGUF keys that have been made from them.
type conversion struct {
	config, vision, processor hf.Settings
	weights                   *hf.Weights
	metadata                  *gguf.Metadata
}

func (c *conversion) set(key string, value any) { hf.SetKey(c.metadata, "clip.vision."+key, value) }

func (c *conversion) setEncoder(width, layers, heads, side int, epsilon float64) {
	c.set("embedding_length", width)
	c.set("block_count", layers)
	c.set("attention.head_count", heads)
	c.set("feed_forward_length", c.vision.Int("intermediate_size"))
	c.set("image_size", side)
	c.set("patch_size", c.vision.Int("patch_size"))
	c.set("attention.layer_norm_epsilon", epsilon)
}

// ErrNone is the error of converting a checkpoint that is for text alone.
var ErrNone = errors.New("the checkpoint has no projector")

// Convert returns the keys and tensors of a checkpoint's projector. The tensors keep
// their types, and read from the file on demand. The decoder's width is asked for if there is one.
func Convert(folder fs.FS, file *safetensors.File, decoderWidth func() (int, error)) (*gguf.Metadata, []gguf.Tensor, error) {
	c := &conversion{metadata: new(gguf.Metadata)}
	k, err := c.readSettings(folder)
	if err != nil {
		return nil, nil, err
	}
	c.weights = (&hf.Config{Format: hf.Format{OldNames: k.oldNames}}).NewWeights()
	found := false
	for _, t := range file.Tensors {
		if slices.ContainsFunc(k.prefixes, func(prefix string) bool { return strings.HasPrefix(strings.TrimPrefix(t.Name, "model."), prefix) }) {
			c.weights.Add(t.Name, t.Type().String(), t.Source)
			found = true
		}
	}
	if !found {
		return nil, nil, ErrNone
	}
	width, err := decoderWidth()
	if err != nil {
		return nil, nil, err
	}
	if c.writeKeys(k, width); c.config.Failed() {
		return nil, nil, c.config.Err()
	}
	p, err := read(c.metadata, nil, 0)
	if err != nil {
		return nil, nil, err
	}
	var tensors []gguf.Tensor
	err = p.build(weights{
		shape: func(t *model.Tensor) tensor.Shape { return c.weights.Shape(t.From) },
		source: func(t *model.Tensor) (tensor.Source, error) {
			source := c.weights.Read(t.From, t.Shape, t.Transforms...)
			tensors = append(tensors, t.Written(source))
			return source, c.weights.Err()
		},
	})
	return c.metadata, tensors, cmp.Or(err, c.weights.Finish(k.unconverted))
}

func (c *conversion) readSettings(folder fs.FS) (*kind, error) {
	var config, alone map[string]json.RawMessage
	var joint struct {
		Images map[string]json.RawMessage `json:"image_processor"`
	}
	if err := modelfile.ReadJSON(folder, "config.json", &config); err != nil {
		return nil, err
	}
	c.config = hf.NewSettings(config)
	vision, ok := c.config.Object("vision_config")
	if !ok {
		return nil, ErrNone
	}
	modelType := c.config.String("model_type")
	i := slices.IndexFunc(kinds, func(k *kind) bool { return slices.Contains(k.modelTypes, modelType) })
	if i < 0 {
		var known []string
		for _, k := range kinds {
			known = append(known, k.modelTypes...)
		}
		return nil, hf.Unsupported("the vision encoder of the model_type", modelType, known...)
	}
	// Where a checkpoint has neither file, the published models' settings stand.
	for name, into := range map[string]any{"preprocessor_config.json": &alone, "processor_config.json": &joint} {
		if err := modelfile.ReadJSON(folder, name, into); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	processor := map[string]json.RawMessage{}
	maps.Copy(processor, alone)
	maps.Copy(processor, joint.Images)
	c.vision, c.processor = vision.WithDefaults(kinds[i].defaults), c.config.Beside(processor)
	return kinds[i], nil
}

func (c *conversion) writeKeys(k *kind, width int) {
	c.metadata.Set("general.architecture", architecture)
	c.metadata.Set("general.type", "mmproj")
	c.metadata.Set("clip.has_vision_encoder", true)
	c.metadata.Set("clip.projector_type", k.name)
	c.set("projection_dim", width)

	p := c.processor
	p.Require("resample", k.resample)
	p.Require("do_resize", true)
	p.Require("do_rescale", true)
	p.Require("do_normalize", !k.unnormalized)
	if factor := p.Float("rescale_factor"); factor != 0 && math.Abs(255*factor-1) > 1e-6 {
		p.Fail("only a rescale_factor of 1/255 is supported, not %v", factor)
	}
	mean, deviation := []float32{0, 0, 0}, []float32{1, 1, 1}
	if !k.unnormalized {
		half := []float32{0.5, 0.5, 0.5}
		p = p.WithDefaults(map[string]any{"image_mean": half, "image_std": half})
		mean, deviation = hf.Get[[]float32](p, "image_mean"), hf.Get[[]float32](p, "image_std")
	}
	c.set("image_mean", mean)
	c.set("image_std", deviation)
	k.convert(c)
}
