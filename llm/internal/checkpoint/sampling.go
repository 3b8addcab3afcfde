package checkpoint

import (
	"cmp"
	"io/fs"

	"github.com/heddle/heddle/gguf"
)

// writeSampling writes the sampling of generation_config.json under llama.cpp's keys.
func writeSampling(m *gguf.Metadata, folder fs.FS) error {
	var c struct {
		Sample      *bool    `json:"do_sample"`
		Temperature *float32 `json:"temperature"`
		TopK        *int32   `json:"top_k"`
		TopP        *float32 `json:"top_p"`
		MinP        *float32 `json:"min_p"`
		Repeat      *float32 `json:"repetition_penalty"`
		Presence    *float32 `json:"presence_penalty"`
		Frequency   *float32 `json:"frequency_penalty"`
	}
	if err := readOptional(folder, "generation_config.json", &c); err != nil {
		return err
	}
	switch {
	case c.Sample == nil:
	case *c.Sample: // transformers does not save a setting that has its default value
		c.Temperature = cmp.Or(c.Temperature, new(float32(1)))
	default:
		c.Temperature = new(float32(0))
	}
	if c.TopK != nil {
		*c.TopK = max(*c.TopK, 0) // vLLM writes -1 for none
	}
	setSampling(m, "temp", c.Temperature)
	setSampling(m, "top_k", c.TopK)
	setSampling(m, "top_p", c.TopP)
	setSampling(m, "min_p", c.MinP)
	setSampling(m, "penalty_repeat", c.Repeat)
	if c.Repeat != nil { // transformers penalizes every earlier token, and not only the last 64
		setSampling(m, "penalty_last_n", new(int32(-1)))
	}
	setSampling(m, "penalty_present", c.Presence)
	setSampling(m, "penalty_freq", c.Frequency)
	return nil
}

func setSampling[T any](m *gguf.Metadata, key string, value *T) {
	if value != nil {
		m.Set("general.sampling."+key, *value)
	}
}
