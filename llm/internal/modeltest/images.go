package modeltest

import (
	"fmt"
	"image"
	"image/color"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"testing/fstest"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/llm/internal/mix"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/projector"
	"github.com/heddle/heddle/tensor"
)

// A tinyProjector has the real head size, and like most real ones a feed-forward
// width that no block divides.
type tinyProjector struct {
	decoder, kind string
	headSize      int
	keys          map[string]any // after "clip.vision."
	with          string         // as in [model.Example]
}

var projectors = map[string]tinyProjector{
	"smolvlm": {"llama", "idefics3", 64, map[string]any{"projector.scale_factor": 2, "preproc_image_size": 128}, ""},
	"gemma3":  {"gemma3", "gemma3", 72, map[string]any{"projector.scale_factor": 2, "image_size": 112}, ""},
	"gemma4":  {"gemma4moe", "gemma4v", 72, map[string]any{"image_tokens": 48}, "std_bias"},
	"gemma4e": {"gemma4", "gemma4v", 64, map[string]any{"image_tokens": 48}, "input_min"},
	"gemma4u": {"gemma4moe", "gemma4uv", 64, map[string]any{"image_tokens": 48, "block_count": 0}, ""},
	"qwen35":  {"qwen35", "qwen3vl_merger", 72, map[string]any{"image_max_pixels": 1 << 14, "image_min_pixels": 1 << 10}, ""},
	"qwen4":   {"qwen4moe", "qwen3vl_merger", 72, map[string]any{"image_max_pixels": 1 << 14, "image_min_pixels": 1 << 10}, ""},
	"qwen3vl": {"qwen3vl", "qwen3vl_merger", 64, map[string]any{"image_max_pixels": 1 << 14, "image_min_pixels": 1 << 10, "is_deepstack_layers": []bool{true, true}}, ""},
}

// Seeing lists the tiny models that have a projector.
func Seeing() []string { return slices.Sorted(maps.Keys(projectors)) }

// SeeingFile is the name of the model in what [OpenSeeing] returns.
const SeeingFile = "model.gguf"

// OpenSeeing returns a file system with a tiny model, and its projector beside it.
func OpenSeeing(name, mixName string) (fs.FS, error) {
	p, ok := projectors[name]
	if !ok {
		return nil, fmt.Errorf("there is no tiny projector %q", name)
	}
	decoder, err := Open(p.decoder, mixName)
	if err != nil {
		return nil, err
	}
	m, _ := mix.Parse(mixName) // Open has checked it
	metadata := p.metadata(decoder.Tensors[0].Shape().RowLength())
	tensors, err := projector.Make(metadata, strings.Fields(p.with), func(t *model.Tensor) (tensor.Source, error) {
		return uniform(0, t, m.TypeOf(mix.Model{}, t.Name, t.Shape))
	})
	if err != nil {
		return nil, err
	}
	files := fstest.MapFS{}
	if files[projector.FileOf(SeeingFile)], err = inMemory(metadata, tensors); err != nil {
		return nil, err
	}

	// A control token that no chat uses holds the images' places.
	tokens, _ := gguf.Get[[]string](decoder.Metadata, "tokenizer.ggml.tokens")
	tokens = slices.Clone(tokens)
	tokens[slices.Index(tokens, chatTokens[1])] = map[string]string{"smol": "<image>", "gemm": "<pad>", "qwen": "<|image_pad|>"}[name[:4]]
	decoder.Metadata.Set("tokenizer.ggml.tokens", tokens)
	files[SeeingFile], err = inMemory(decoder.Metadata, decoder.Tensors)
	return files, err
}

func (p tinyProjector) metadata(decoderWidth int) *gguf.Metadata {
	const heads = 4
	half := []float32{0.5, 0.5, 0.5}
	keys := map[string]any{
		"projector_type": p.kind, "projection_dim": decoderWidth, "block_count": 2, "embedding_length": heads * p.headSize,
		"attention.head_count": heads, "feed_forward_length": 272, "attention.layer_norm_epsilon": 1e-6,
		"image_size": 64, "patch_size": 8, "image_mean": half, "image_std": half,
	}
	maps.Copy(keys, p.keys)
	metadata := new(gguf.Metadata)
	metadata.Set("general.architecture", "clip")
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		hf.SetKey(metadata, "clip.vision."+key, keys[key])
	}
	return metadata
}

func inMemory(metadata *gguf.Metadata, tensors []gguf.Tensor) (*fstest.MapFile, error) {
	file, err := gguf.Image(metadata, tensors)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(file)
	return &fstest.MapFile{Data: data}, err
}

// Picture returns an opaque image of coloured stripes, which differ with the seed.
func Picture(width, height, seed int) *image.NRGBA {
	m := image.NewNRGBA(image.Rect(0, 0, width, height))
	for y := range height {
		for x := range width {
			m.SetNRGBA(x, y, color.NRGBA{uint8(x * (3 + seed)), uint8(y * (5 + 2*seed)), uint8(x*y/16 + 90*seed), 0xff})
		}
	}
	return m
}

// Widened returns the same GGUF files with every tensor as F32.
func Widened(files fs.FS) (fs.FS, error) {
	names, err := fs.Glob(files, "*.gguf")
	wide := fstest.MapFS{}
	for _, name := range names {
		file, err := gguf.OpenFS(files, name)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		tensors := slices.Clone(file.Tensors)
		for i, t := range tensors {
			tensors[i].Source = derive.Widen(t.Source)
		}
		if wide[name], err = inMemory(file.Metadata, tensors); err != nil {
			return nil, err
		}
	}
	return wide, err
}
