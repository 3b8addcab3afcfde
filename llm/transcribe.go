package llm

import (
	"context"
	"iter"
	"time"

	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/speech"
)

// SampleRate is the number of samples in a second of the audio that [Model.Transcribe] takes.
const SampleRate = model.SampleRate

// TranscribeOptions steer [Model.Transcribe].
type TranscribeOptions struct {
	// Language is that of the speech, as a code such as "de" or an English name. By
	// default it is detected in the first window that has speech.
	Language string

	// Translate gives the text in English.
	Translate bool

	// Prompt is taken as the text before each window, so it can set a style or spell
	// names. Only its end counts: half of the context, which is 223 tokens.
	Prompt string

	// PreviousText gives the model the end of the transcript so far, after Prompt. The
	// style is then steadier, but a mistake can repeat itself.
	PreviousText bool

	// NoTimestamps makes each window one segment. A word at a window's edge may be cut.
	NoTimestamps bool

	// Temperature, from 0 to 1, is that of the first attempt at each window.
	Temperature float32

	// Unguarded keeps the first attempt at every window, even if the window is silent or
	// the text loops.
	Unguarded bool
}

// A Segment is a stretch of speech, often a sentence.
type Segment struct {
	Start, End time.Duration // from the start of the recording
	Window     time.Duration // where the window that it was heard in starts
	Text       string        // with any space that goes before it, so texts join as they are
	Language   string        // of the speech, as a code such as "de"
	Tokens     []Token       // timestamps included

	// The rest are of the segment's whole window: the mean log-probability of its tokens,
	// the probability that it has no speech, how many times smaller zlib makes its text,
	// and the temperature of the attempt that was kept.
	LogProb, NoSpeech, Compression, Temperature float32
}

// Transcribe yields the segments of a recording of any length, as each window of 30
// seconds is decoded. The samples are one channel at [SampleRate], from -1 to 1; package
// audio makes them from files. They must not change until the loop ends.
//
// A window that has no speech gives no segment. One whose text loops or is improbable is
// decoded again at higher temperatures, with fixed seeds.
func (m *Model) Transcribe(ctx context.Context, samples []float32, options *TranscribeOptions) iter.Seq2[Segment, error] {
	o := orZero(options)
	return func(yield func(Segment, error) bool) {
		if m.transcriber == nil {
			yield(Segment{}, invalid("a %s model does not transcribe", m.info.Architecture))
		} else if job, err := m.transcriber.NewJob(samples, speech.Options(o)); err != nil {
			yield(Segment{}, invalid("%w", err))
		} else if err := job.Run(ctx, cacheScope(ctx), func(s speech.Segment) bool { return yield(Segment(s), nil) }); err != nil {
			yield(Segment{}, err)
		}
	}
}

// loadSpeech comes last in loading, and so closes the model if it fails.
func (m *Model) loadSpeech(p placed) (err error) {
	if !m.info.Transcribes {
		return nil
	}
	m.transcriber, err = speech.New(speech.Parts{
		Audio: p.model.Audio, Config: p.Config, Tokenizer: m.tokenizer, Engine: m.engine,
		Spectrogram: m.network.Spectrogram,
	})
	if err != nil {
		m.engine.Close()
		m.network.Close()
	}
	return err
}
