package hf

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/heddle/heddle/tensor"
)

// Weights are a checkpoint's tensors, named without the format's prefix.
type Weights struct {
	config     *Config
	stored     map[string]stored
	unread     map[string]bool
	transposes transposeCache
}

type stored struct {
	tensor.Source // nil for a dtype that cannot be read
	dtype         string
}

// NewWeights returns an empty set.
func (c *Config) NewWeights() *Weights {
	return &Weights{config: c, stored: map[string]stored{}, unread: map[string]bool{}}
}

// Head is the layer that gives a decoder's logits.
const Head = "lm_head"

// Add enters a tensor as the checkpoint names it. Of a multimodal model, only the text model's are kept.
func (w *Weights) Add(name, dtype string, t tensor.Source) error {
	// Text-only classes are often saved with their wrapper's names.
	if _, inner, ok := strings.Cut(name, "language_model."); ok {
		name = inner
	} else if w.config.wrapped && !strings.HasPrefix(name, Head+".") {
		return nil
	}
	name = strings.TrimPrefix(name, cmp.Or(w.config.Prefix, "model."))
	for pair := range slices.Chunk(w.config.OldNames, 2) {
		name = strings.Replace(name, pair[0], pair[1], 1)
	}
	if w.Has(name) {
		return fmt.Errorf("tensor %.100q appears under two names", name)
	}
	w.stored[name], w.unread[name] = stored{t, dtype}, true
	return nil
}

// Has reports whether the checkpoint has a tensor.
func (w *Weights) Has(name string) bool {
	_, ok := w.stored[name]
	return ok
}

// Read returns a tensor of floats in GGUF's layout and the given shape. The
// transforms lead there from the checkpoint's, in order.
func (w *Weights) Read(name string, shape tensor.Shape, transforms ...Transform) (tensor.Source, error) {
	if len(transforms) == 0 {
		return w.take(name, shape, "F32", "F16", "BF16")
	}
	last := len(transforms) - 1
	return transforms[last](w, name, shape, func(name string, shape tensor.Shape) (tensor.Source, error) {
		return w.Read(name, shape, transforms[:last]...)
	})
}

func (w *Weights) take(name string, shape tensor.Shape, dtypes ...string) (tensor.Source, error) {
	delete(w.unread, name)
	switch t, ok := w.stored[name]; {
	case !ok:
		return nil, fmt.Errorf("tensor %q is missing from the weights", name)
	case !slices.Contains(dtypes, t.dtype):
		return nil, fmt.Errorf("tensor %q has the dtype %.20s, not %s", name, t.dtype, strings.Join(dtypes, " or "))
	case !slices.Equal(t.Shape(), shape):
		return nil, fmt.Errorf("tensor %q has shape %v, but config.json implies %v", name, t.Shape(), shape)
	default:
		return t.Source, nil
	}
}

// CheckAllRead refuses a tensor that was not read, unless its name has one of the prefixes.
func (w *Weights) CheckAllRead(ignored []string) error {
	names := slices.Sorted(maps.Keys(w.unread))
	for _, prefix := range ignored {
		for i, _ := slices.BinarySearch(names, prefix); i < len(names) && strings.HasPrefix(names[i], prefix); i++ {
			delete(w.unread, names[i])
		}
	}
	if i := slices.IndexFunc(names, func(name string) bool { return w.unread[name] }); i >= 0 {
		return fmt.Errorf("tensor %.100q has no place in the model that config.json describes", names[i])
	}
	return nil
}
