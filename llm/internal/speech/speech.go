// Package speech transcribes a recording with Whisper, one window after another.
//
// A window is decoded by the engine like any other sequence, so the windows of concurrent
// calls share its steps. The text is cut into segments at its timestamps, and the next
// window starts where the last whole segment ended.
package speech

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/heddle/heddle/llm/internal/engine"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/step"
	"github.com/heddle/heddle/llm/internal/tokenizer"
)

// Options are those of a call, which package llm describes.
type Options struct {
	Language     string
	Translate    bool
	Prompt       string
	PreviousText bool
	NoTimestamps bool
	Temperature  float32
	Unguarded    bool
}

// A Segment is a part of a transcript, which package llm describes.
type Segment struct {
	Start, End time.Duration
	Window     time.Duration
	Text       string
	Language   string
	Tokens     []int32

	LogProb, NoSpeech, Compression, Temperature float32
}

// Parts are those of a loaded model.
type Parts struct {
	*model.Audio
	Tokenizer   *tokenizer.Tokenizer
	Engine      *engine.Engine
	Config      engine.Config
	Spectrogram func(context.Context, []float32) ([]float32, error)
}

// A Transcriber is safe for concurrent use.
type Transcriber struct {
	Parts
	start, translate, transcribe, previous, noSpeechToken, noTimestamps int32 // control tokens

	slots   chan int      // that are free
	windows atomic.Uint64 // so far
}

// leastContext has room for a prompt's control tokens, and some text before and after them.
const leastContext = 16

// New refuses a tokenizer that is not Whisper's.
func New(p Parts) (_ *Transcriber, err error) {
	special := func(names ...string) int32 {
		for _, name := range names {
			if id := p.Tokenizer.Special("<|" + name + "|>"); p.End < id && id < p.FirstTimestamp {
				return id
			}
		}
		err = cmp.Or(err, fmt.Errorf("the tokenizer has no <|%s|> between its text and its timestamps", names[0]))
		return 0
	}
	t := &Transcriber{
		Parts: p, slots: make(chan int, p.Config.Parallel),
		start: special("startoftranscript"), translate: special("translate"), transcribe: special("transcribe"),
		previous: special("startofprev"), noSpeechToken: special("nospeech", "nocaptions"), noTimestamps: special("notimestamps"),
	}
	switch {
	case err != nil:
		return nil, err
	case t.noTimestamps != p.FirstTimestamp-1:
		return nil, fmt.Errorf("the vocabulary must end with <|notimestamps|> and %d timestamps", p.Positions+1)
	case p.Multilingual && t.translate <= t.start+1:
		return nil, errors.New("the tokenizer has no languages between <|startoftranscript|> and <|translate|>")
	case p.Config.Context < leastContext:
		return nil, fmt.Errorf("a context of %d is too short to transcribe: the least is %d", p.Config.Context, leastContext)
	}
	for slot := range p.Config.Parallel {
		t.slots <- slot
	}
	return t, nil
}

// A Job is one call.
type Job struct {
	*Transcriber
	Options
	recording
	call *engine.Call

	language int32   // or 0 until it is detected
	prompt   []int32 // the user's
	history  []int32 // the end of the transcript, if it conditions the next window
}

// NewJob returns an error if the call itself is wrong.
func (t *Transcriber) NewJob(samples []float32, o Options) (j *Job, err error) {
	j = &Job{Transcriber: t, Options: o}
	if j.recording, err = newRecording(t, samples); err != nil {
		return nil, err
	}
	if j.language, err = t.findLanguage(o.Language); err != nil {
		return nil, err
	}
	if !(0 <= o.Temperature && o.Temperature <= 1) {
		return nil, fmt.Errorf("the temperature is %v, but must be from 0 to 1", o.Temperature)
	}
	if text := strings.TrimSpace(o.Prompt); text != "" {
		const ampleBytesPerToken = 64
		text = text[max(0, len(text)-ampleBytesPerToken*t.Config.Context):]
		j.prompt = t.Tokenizer.Encode(nil, " "+text, tokenizer.Options{Allow: func(int32, int, int) bool { return false }})
	}
	return j, nil
}

// Run yields the segments of each window once it is decoded, until yield returns false.
func (j *Job) Run(ctx context.Context, scope step.Digest, yield func(Segment) bool) (err error) {
	ctx, end := context.WithCancel(ctx)
	defer end()
	size := engine.Size{Prompt: j.Config.Context, Output: j.Config.Context}
	if j.call, err = j.Engine.Admit(ctx, scope, size); err != nil {
		return err
	}
	if err := j.findPeak(ctx); err != nil {
		return err
	}
	for frame := 0; frame < j.frames; {
		w := &window{Job: j, first: frame, length: min(j.Frames(), j.frames-frame)}
		best, err := w.transcribe(ctx)
		if err != nil {
			return err
		}
		segments, advance := w.cut(best)
		for _, s := range segments {
			if !yield(s) {
				return nil
			}
		}
		frame += advance
	}
	return nil
}

// promptTokens returns what the decoder is given. Earlier text may fill half of the
// context, and the user's has the first claim on it.
func (j *Job) promptTokens() (tokens []int32) {
	last := func(list []int32, n int) []int32 { return list[max(0, len(list)-n):] }
	room := j.Config.Context/2 - 1
	prompt := last(j.prompt, room)
	if j.history = last(j.history, room-len(prompt)); len(prompt)+len(j.history) > 0 {
		tokens = slices.Concat([]int32{j.previous}, prompt, j.history)
	}
	tokens = append(tokens, j.start)
	switch {
	case !j.Multilingual:
	case j.Translate:
		tokens = append(tokens, j.language, j.translate)
	default:
		tokens = append(tokens, j.language, j.transcribe)
	}
	if j.NoTimestamps {
		tokens = append(tokens, j.noTimestamps)
	}
	return tokens
}

// text leaves out timestamps and control tokens.
func (t *Transcriber) text(tokens []int32) string {
	var text strings.Builder
	for _, id := range tokens {
		if id < t.End {
			text.WriteString(t.Tokenizer.Piece(id))
		}
	}
	return strings.ToValidUTF8(text.String(), "\uFFFD")
}
