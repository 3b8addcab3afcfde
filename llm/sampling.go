package llm

import (
	"errors"
	"log/slog"
	"math"

	"github.com/heddle/heddle/gguf"
)

// Sampling holds the settings that a model's authors recommend, in the terms of
// [GenerateOptions]. A nil field is one that the file does not give. No call applies
// them by itself.
type Sampling struct {
	Temperature, TopP, MinP                          *float32
	TopK, RepeatWindow                               *int
	RepeatPenalty, PresencePenalty, FrequencyPenalty *float32
}

const samplingPrefix = "general.sampling."

// readSampling reads llama.cpp's keys. They are only advice, so one that cannot be
// followed is logged, and does not keep the model from opening.
func readSampling(m *gguf.Metadata, log *slog.Logger) Sampling {
	const most = math.MaxFloat32
	s := Sampling{
		Temperature:      recommended[float32](m, log, "temp", 0, most),
		TopK:             recommended(m, log, "top_k", -1, math.MaxInt32),
		TopP:             recommended[float32](m, log, "top_p", 0, 1),
		MinP:             recommended[float32](m, log, "min_p", 0, 1),
		RepeatPenalty:    recommended[float32](m, log, "penalty_repeat", 0, most),
		RepeatWindow:     recommended(m, log, "penalty_last_n", -1, math.MaxInt32),
		PresencePenalty:  recommended[float32](m, log, "penalty_present", -most, most),
		FrequencyPenalty: recommended[float32](m, log, "penalty_freq", -most, most),
	}
	// In the file, a top-k of -1 keeps all, a top-p of 0 keeps one, and a window of 0 has no penalty.
	if s.TopK != nil && *s.TopK < 0 {
		s.TopK = new(0)
	}
	if s.TopP != nil && *s.TopP == 0 {
		s.TopK = new(1)
	}
	if s.RepeatWindow != nil && *s.RepeatWindow == 0 {
		s.RepeatPenalty, s.RepeatWindow = new(float32(1)), nil
	}
	for _, name := range []string{"mirostat", "xtc_probability"} {
		if value, _ := gguf.Get[float32](m, samplingPrefix+name); value != 0 {
			log.Warn("the model recommends a sampler that is not supported", "key", samplingPrefix+name)
		}
	}
	return s
}

func recommended[T float32 | int](m *gguf.Metadata, log *slog.Logger, name string, low, high T) *T {
	value, err := gguf.Get[T](m, samplingPrefix+name)
	if err == nil && low <= value && value <= high {
		return &value
	}
	if !errors.Is(err, gguf.ErrNoKey) {
		log.Warn("a recommended sampling setting is not valid", "key", samplingPrefix+name, "value", value, "error", err)
	}
	return nil
}
