package hf

import (
	"encoding/json"
	"slices"

	"github.com/heddle/heddle/tensor"
)

// NewSettings returns those of a whole file.
func NewSettings(values map[string]json.RawMessage) Settings {
	return Settings{values: values, err: new(error)}
}

// Beside returns the settings of another file, which share the first error with s.
func (s Settings) Beside(values map[string]json.RawMessage) Settings {
	return Settings{values: values, err: s.err}
}

// WithDefaults returns the settings with other defaults.
func (s Settings) WithDefaults(defaults map[string]any) Settings {
	s.defaults = defaults
	return s
}

// Err returns the first error.
func (s Settings) Err() error { return *s.err }
func (w *Weights) Err() error { return w.err }

// Shape returns a tensor's shape as it is stored, or nil if there is none.
func (w *Weights) Shape(name string) tensor.Shape {
	if t := w.stored[name]; t.Source != nil {
		return append(tensor.Shape{}, t.Shape()...)
	}
	return nil
}

// MultiAxisRoPE writes how many pairs turn with time, height and width, given the family's default.
func (c *Config) MultiAxisRoPE(sections ...int32) {
	r := c.RoPE().WithDefaults(map[string]any{"mrope_section": sections})
	r.Require("mrope_interleaved", true)
	if sections = Get[[]int32](r, "mrope_section"); len(sections) != 3 || slices.Min(sections) < 0 {
		c.Fail("mrope_section is %v, not three counts", sections)
	}
	c.Set("rope.dimension_sections", append(sections, 0)) // llama.cpp has a fourth axis
}
