package main

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"strconv"

	"github.com/heddle/heddle/llm"
)

func defineSampling(flags *flag.FlagSet) *llm.GenerateOptions {
	// Small models wander at the 0.8 that is usual for large ones.
	o := &llm.GenerateOptions{Temperature: 0.3, TopK: 40, TopP: 0.95, MinP: 0.05, RepeatPenalty: 1}
	for _, f := range []struct {
		name, usage string
		value       *float32
	}{
		{"temp", "the `temperature`; 0 is greedy", &o.Temperature},
		{"top-p", "keep the likeliest tokens up to this `total`", &o.TopP},
		{"min-p", "drop tokens below this `share` of the likeliest", &o.MinP},
		{"repeat-penalty", "divide the logits of recent tokens by this `number`", &o.RepeatPenalty},
		{"presence-penalty", "take this `number` off the logits of generated tokens", &o.PresencePenalty},
		{"frequency-penalty", "take this `number` off for each time that a token was generated", &o.FrequencyPenalty},
	} {
		flags.Func(f.name, fmt.Sprintf("%s (default: the model's, or %v)", f.usage, *f.value), func(s string) error {
			value, err := strconv.ParseFloat(s, 32)
			*f.value = float32(value)
			return err
		})
	}
	flags.Func("top-k", fmt.Sprintf("keep this `number` of the likeliest tokens; 0 keeps all (default: the model's, or %d)", o.TopK), func(s string) (err error) {
		o.TopK, err = strconv.Atoi(s)
		return err
	})
	flags.Func("n", "generate at most this `number` of tokens (default -1, no limit)", func(s string) (err error) {
		if o.MaxTokens, err = strconv.Atoi(s); o.MaxTokens == -1 {
			o.MaxTokens = 0
		} else if err == nil && o.MaxTokens < 1 {
			err = errors.New("must be positive, or -1")
		}
		return err
	})
	flags.Func("seed", "a `number` that makes sampling repeatable (default -1, random)", func(s string) error {
		seed, err := strconv.ParseInt(s, 10, 64)
		switch o.Seed = uint64(seed); seed {
		case -1:
			o.Seed = 0
		case 0:
			o.Seed = math.MaxUint64
		}
		return err
	})
	flags.Var((*list)(&o.Stop), "stop", "end the reply at this `text`; may be repeated")
	flags.Func("json-schema", "hold the reply to this JSON `schema`", func(s string) error {
		o.Schema = []byte(s)
		return nil
	})
	return o
}

// followRecommended takes the model's own value for each setting that no flag gave.
func followRecommended(o *llm.GenerateOptions, s llm.Sampling, flags *flag.FlagSet) {
	follow(&o.Temperature, s.Temperature, isSet(flags, "temp"))
	follow(&o.TopK, s.TopK, isSet(flags, "top-k"))
	follow(&o.TopP, s.TopP, isSet(flags, "top-p"))
	follow(&o.MinP, s.MinP, isSet(flags, "min-p"))
	follow(&o.RepeatPenalty, s.RepeatPenalty, isSet(flags, "repeat-penalty"))
	follow(&o.PresencePenalty, s.PresencePenalty, isSet(flags, "presence-penalty"))
	follow(&o.FrequencyPenalty, s.FrequencyPenalty, isSet(flags, "frequency-penalty"))
	follow(&o.RepeatWindow, s.RepeatWindow, false)
}

func follow[T any](setting, recommended *T, given bool) {
	if recommended != nil && !given {
		*setting = *recommended
	}
}
