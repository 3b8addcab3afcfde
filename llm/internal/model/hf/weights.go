package hf

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/tensor"
)

// Weights are a checkpoint's tensors, named without the format's prefix. They keep
// the first error, after which the tensors that they give must not be read.
type Weights struct {
	config     *Config
	stored     map[string]stored
	unread     map[string]bool
	transposes transposeCache
	err        error
}

type stored struct {
	tensor.Source // nil for a dtype that cannot be read
	dtype         string
}

func (w *Weights) fail(format string, args ...any) {
	w.err = cmp.Or(w.err, fmt.Errorf(format, args...))
}

func (c *Config) NewWeights() *Weights {
	return &Weights{config: c, stored: map[string]stored{}, unread: map[string]bool{}}
}

// Head is the layer that gives a decoder's logits.
const Head = "lm_head"

// Add enters a tensor as the checkpoint names it. Of a multimodal model, only the text model's
// are kept, with its block for multi-token prediction.
func (w *Weights) Add(name, dtype string, t tensor.Source) {
	// Text-only classes are often saved with their wrapper's names.
	if _, inner, ok := strings.Cut(name, "language_model."); ok {
		name = inner
	} else if inner, ok := strings.CutPrefix(name, "model.text_model."); ok {
		name = inner
	} else if w.config.wrapped && !strings.HasPrefix(name, Head+".") && (w.config.MTP == "" || !strings.Contains(name, "mtp.")) {
		return
	}
	name = strings.TrimPrefix(name, cmp.Or(w.config.Prefix, "model."))
	for pair := range slices.Chunk(w.config.OldNames, 2) {
		name = strings.Replace(name, pair[0], pair[1], 1)
	}
	if w.Has(name) {
		w.fail("tensor %.100q appears under two names", name)
	}
	w.stored[name], w.unread[name] = stored{t, dtype}, true
	if c := w.config; c.MTP != "" && name == c.MTP {
		c.Set("block_count", c.Layers+1)
		c.Set("nextn_predict_layers", 1)
	}
}

func (w *Weights) Has(name string) bool { return w.stored[name].dtype != "" }

// Read returns a tensor of floats in GGUF's layout and the given shape. The
// transforms lead there from the checkpoint's, in order.
func (w *Weights) Read(name string, shape tensor.Shape, transforms ...Transform) tensor.Source {
	last := len(transforms) - 1
	if last < 0 {
		return w.take(name, shape, "F32", "F16", "BF16")
	}
	return transforms[last](w, name, shape, func(name string, shape tensor.Shape) tensor.Source {
		return w.Read(name, shape, transforms[:last]...)
	})
}

func (w *Weights) take(name string, shape tensor.Shape, dtypes ...string) tensor.Source {
	delete(w.unread, name)
	switch t, ok := w.stored[name]; {
	case !ok:
		w.fail("tensor %q is missing from the weights", name)
	case !slices.Contains(dtypes, t.dtype):
		w.fail("tensor %q has the dtype %.20s, not %s", name, t.dtype, strings.Join(dtypes, " or "))
	case !slices.Equal(t.Shape(), shape):
		w.fail("tensor %q has shape %v, but config.json implies %v", name, t.Shape(), shape)
	default:
		return t.Source
	}
	return derive.Assemble(tensor.F32, shape, nil)
}

// Finish returns the first error. A tensor that was not read is one, unless its name has one of the prefixes.
func (w *Weights) Finish(ignored []string) error {
	names := slices.Sorted(maps.Keys(w.unread))
	for _, prefix := range ignored {
		for i, _ := slices.BinarySearch(names, prefix); i < len(names) && strings.HasPrefix(names[i], prefix); i++ {
			delete(w.unread, names[i])
		}
	}
	if i := slices.IndexFunc(names, func(name string) bool { return w.unread[name] }); i >= 0 {
		w.fail("tensor %.100q has no place in the model that config.json describes", names[i])
	}
	return w.err
}
