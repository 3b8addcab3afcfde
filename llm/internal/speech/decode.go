package speech

import (
	"bytes"
	"cmp"
	"compress/zlib"
	"context"
	"math"
	"slices"
	"sync"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/sampling"
	"github.com/heddle/heddle/llm/internal/engine"
	"github.com/heddle/heddle/llm/internal/sample"
	"github.com/heddle/heddle/llm/internal/step"
)

// An attempt is one decoding of a window.
type attempt struct {
	tokens                            []int32 // without the end
	temperature, logProb, compression float32
}

func (a *attempt) loops() bool { return a.compression > mostCompression }

// beats ranks attempts that have both failed a guard.
func (a *attempt) beats(other *attempt) bool {
	if a.loops() != other.loops() {
		return other.loops()
	}
	return a.logProb > other.logProb
}

// span returns a prompt with room for the inputs of a whole context. They allow any token but a timestamp.
func (w *window) span(tokens []int32) step.Span {
	each := func(value int) []int32 { return slices.Repeat([]int32{int32(value)}, w.Config.Context) }
	return step.Span{Tokens: tokens, Audio: w.audio, Key: w.key, Inputs: map[step.Input][]int32{
		step.AudioSlot: each(w.audio.Slot), step.AudioEnd: each(w.Positions - 1),
		step.Texts: each(int(step.AnyToken)), step.TimesFrom: each(0), step.TimesTo: each(0),
	}}
}

// survey sets the window's probability of having no speech, and the job's language if
// it has none. Both are what the model predicts after a bare start, where no text can sway it.
func (w *window) survey() error {
	var language int32
	var noSpeech float64
	s := w.call.Submit(engine.Request{Prompt: step.Prompt{w.span([]int32{w.start})}, To: 1, Row: func(_ int, logits []float32) {
		noSpeech = math.Exp(float64(logits[w.noSpeechToken]) - sampling.LogSumExp(logits))
		if w.Multilingual {
			best, _ := sampling.Greatest(logits[w.start+1 : w.translate])
			language = w.start + 1 + best
		}
	}})
	for ; ; w.call.Wait() {
		if finished, err := s.Finished(); err != nil {
			return err
		} else if finished {
			w.noSpeech, w.language = float32(noSpeech), cmp.Or(w.language, language)
			return nil
		}
	}
}

func (w *window) decode(ctx context.Context, temperature float32, seed uint64) (*attempt, error) {
	params := sample.Params{Ends: []int32{w.End}, LogProbs: true}
	params.Settings[op.SampleTemperature] = temperature
	group, err := sample.NewGroup(params, w.Tokenizer.Len(), w.Engine.Wake)
	if err != nil {
		return nil, err
	}
	prompt := w.promptTokens()
	span, a := w.span(prompt), &attempt{temperature: temperature}
	sampler := &rules{Sampler: group.New(ctx, prompt, seed, nil), model: w.Transcriber, options: w.Options, inputs: span.Inputs, position: len(prompt) - 1}
	sampler.allowFirst()
	r := engine.Request{Prompt: step.Prompt{span}, Sampler: sampler, MaxTokens: w.Config.Context - len(prompt)}

	count := 0
	for s := w.call.Submit(r); ; {
		token, ok, err := s.Next()
		if err != nil {
			return nil, err
		} else if ok {
			sampler.NextLogProbs(func(row []step.LogProb) { a.logProb += row[0].Value })
			if count++; token != w.End {
				a.tokens = append(a.tokens, token)
			}
		} else if finished, err := s.Finished(); err != nil {
			return nil, err
		} else if finished {
			break
		} else {
			w.call.Wait()
		}
	}
	a.logProb, a.compression = a.logProb/float32(count), compression(w.text(a.tokens))
	return a, nil
}

// compressors are kept because each has a megabyte of tables.
var compressors = sync.Pool{New: func() any { return zlib.NewWriter(nil) }}

// compression returns how many times smaller zlib makes a text.
func compression(text string) float32 {
	var packed bytes.Buffer
	w := compressors.Get().(*zlib.Writer)
	defer compressors.Put(w)
	w.Reset(&packed)
	_, _ = w.Write([]byte(text)) // a Buffer cannot fail
	_ = w.Close()
	return float32(len(text)) / float32(packed.Len())
}
