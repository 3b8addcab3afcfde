package speech

import (
	"context"
	"encoding/binary"
	"slices"
	"strings"
	"time"

	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/step"
)

// The guards, with the thresholds of Whisper's paper.
const (
	leastLogProb    = -1  // the mean of a text that is trusted
	mostNoSpeech    = 0.6 // above it, a window whose text is not trusted has no speech
	mostCompression = 2.4 // a text that compresses better is a loop
	temperatureStep = 0.2 // between attempts
	hottestHistory  = 0.5 // a text that was sampled above it conditions no other
)

// Over noise the model tends to write a stock phrase, such as "Thank you.", at a log-probability
// of -0.7 to -1. So where it doubts that there is speech, a brief text must be likelier than that.
const briefTokens, leastBriefLogProb = 16, -0.5

// leastFrames is a tenth of a second. In less, the model finds words that are not there.
const leastFrames = 10

// A window is the part of a recording that the model hears at once.
type window struct {
	*Job
	first, length int // in frames
	audio         *step.Audio
	key           step.Digest // keeps its pages of the KV cache from any other window's
	noSpeech      float32
}

// transcribe returns the best attempt, or nil if the window has no speech.
func (w *window) transcribe(ctx context.Context) (best *attempt, err error) {
	if !w.Unguarded && (w.length < leastFrames || w.silent(w.first, w.length)) {
		return nil, nil
	}
	select {
	case slot := <-w.slots:
		defer func() { w.slots <- slot }()
		w.audio = &step.Audio{Slot: slot}
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	binary.LittleEndian.PutUint64(w.key[:], w.windows.Add(1))
	if w.audio.Features, err = w.features(ctx, w.first); err != nil {
		return nil, err
	}
	given := w.language
	if err := w.survey(); err != nil {
		return nil, err
	}
	if best, err = w.attempt(ctx); best == nil {
		w.language = given // what is not speech says nothing of the language
	}
	return best, err
}

// attempt decodes the window at ever higher temperatures, until a text passes the guards.
func (w *window) attempt(ctx context.Context) (best *attempt, _ error) {
	doubted := w.noSpeech > mostNoSpeech
	for i := 0; w.temperature(i) < 1+temperatureStep/2; i++ {
		switch a, err := w.decode(ctx, min(w.temperature(i), 1), uint64(w.first+i)); {
		case err != nil:
			return nil, err
		case w.Unguarded:
			return a, nil
		case doubted && (a.logProb < leastLogProb || len(a.tokens) <= briefTokens && a.logProb < leastBriefLogProb):
			return nil, nil
		case !a.loops() && a.logProb >= leastLogProb:
			return a, nil
		case !doubted && (best == nil || a.beats(best)):
			best = a
		}
	}
	return best, nil
}

func (w *window) temperature(attempt int) float32 {
	return w.Temperature + float32(attempt)*temperatureStep
}

// cut returns an attempt's segments, and the frames that they account for.
//
// A segment is a timestamp, text and another timestamp. If the last is followed by a
// third, speech goes on that the window has cut short, and the next window begins with it.
func (w *window) cut(a *attempt) (segments []Segment, advance int) {
	if a == nil {
		return nil, w.length
	}
	isTime := func(id int32) bool { return id >= w.FirstTimestamp }
	frameOf := func(id int32) int { return int(id-w.FirstTimestamp) * model.FramesPerPosition }
	tokens, done := a.tokens, 0
	add := func(start, end, upTo int) {
		part := slices.Clip(tokens[done:upTo])
		if done = upTo; w.PreviousText {
			w.history = append(w.history, part...)
		}
		// What the model places after the recording's end, it has found in the padding.
		if text := w.text(part); strings.TrimSpace(text) != "" && (start < w.length || w.Unguarded) {
			segments = append(segments, Segment{
				Start: w.timeOf(start), End: w.timeOf(end), Window: w.timeOf(0),
				Text: text, Language: w.languageCode(w.language), Tokens: slices.Clone(part),
				LogProb: a.logProb, NoSpeech: w.noSpeech, Compression: a.compression, Temperature: a.temperature,
			})
		}
	}
	for i := 1; i < len(tokens); i++ {
		if isTime(tokens[i-1]) && isTime(tokens[i]) {
			add(frameOf(tokens[done]), frameOf(tokens[i-1]), i)
		}
	}
	switch last := len(tokens) - 1; {
	case last > 0 && isTime(tokens[last]) && !isTime(tokens[last-1]):
		add(frameOf(tokens[done]), frameOf(tokens[last]), len(tokens))
		advance = w.length
	case done > 0:
		advance = frameOf(tokens[done-1])
	default:
		add(0, w.length, len(tokens))
		advance = w.length
	}
	if a.temperature > hottestHistory {
		w.history = nil
	}
	return segments, advance
}

// timeOf counts a frame of the window from the recording's start, and no further than its end.
func (w *window) timeOf(frame int) time.Duration {
	return time.Duration(w.first+min(frame, w.length)) * (time.Second * model.FrameHop / model.SampleRate)
}
