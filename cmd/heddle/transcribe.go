package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"time"

	"github.com/heddle/heddle/audio"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/transcript"
)

var transcribeCommand = command{
	name:     "transcribe",
	synopsis: "-m MODEL FILE [flags]",
	summary:  "Print the speech in a WAV, FLAC, MP3 or Ogg file, or in - for standard input",
	operands: 1,
	define: func(flags *flag.FlagSet) action {
		model, format := defineModel(flags, "", 0), transcript.Text
		flags.Func("format", "`text`, srt, vtt or json (default text)", func(s string) error {
			format = transcript.Format(s)
			if !slices.Contains([]transcript.Format{transcript.Text, transcript.SRT, transcript.VTT, transcript.JSON}, format) {
				return errors.New("must be text, srt, vtt or json")
			}
			return nil
		})
		var o llm.TranscribeOptions
		flags.StringVar(&o.Language, "language", "", "the `code` of the language spoken, such as de (default: detected)")
		flags.BoolVar(&o.Translate, "translate", false, "give the text in English")
		flags.StringVar(&o.Prompt, "prompt", "", "a `text` that sets the style, or spells names")
		flags.BoolVar(&o.PreviousText, "previous-text", false, "give the model the transcript so far")
		flags.BoolVar(&o.NoTimestamps, "no-timestamps", false, "make each window of 30 seconds one segment")
		flags.BoolVar(&o.Unguarded, "no-guards", false, "keep the first attempt at each window, even over silence or in a loop")
		temperature := flags.Float64("temp", 0, "the `temperature` of the first attempt, from 0 to 1")
		longest := flags.Duration("max-duration", 24*time.Hour, "refuse a recording that is longer than this `time`")
		return func(ctx context.Context, con console, operands []string) error {
			// The file comes first, so that a fault in it costs no download.
			samples, err := readAudio(ctx, con, operands[0], &audio.Options{Rate: llm.SampleRate, MaxDuration: *longest})
			if err != nil {
				return err
			}
			o.Temperature = float32(*temperature)
			return model.with(ctx, con, llm.Options{Parallel: 1}, func(m *llm.Model) error {
				return transcript.Write(con.out, format, m.Transcribe(ctx, samples, &o))
			})
		}
	},
}

// readAudio gives up when ctx ends, which the reads of a pipe do not.
func readAudio(ctx context.Context, con console, path string, options *audio.Options) ([]float32, error) {
	var samples []float32
	done := make(chan error, 1)
	go func() {
		var err error
		if path != "-" {
			samples, err = audio.ReadFile(ctx, path, options)
		} else if samples, err = audio.Decode(ctx, con.in, options); err != nil {
			err = fmt.Errorf("standard input: %w", err)
		}
		done <- err
	}()
	select {
	case err := <-done:
		return samples, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
