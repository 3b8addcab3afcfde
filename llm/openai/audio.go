package openai

import (
	"cmp"
	"io"
	"iter"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle/heddle/audio"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/service"
	"github.com/heddle/heddle/llm/internal/speech"
	"github.com/heddle/heddle/llm/transcript"
)

func transcribe(x *service.Exchange) error { return listen(x, "transcribe") }
func translate(x *service.Exchange) error  { return listen(x, "translate") }

// audioFields are all that a form may have, with the values that each allows, or nil for any.
// Other servers have dozens more, nearly all of which would change the answer.
var audioFields = map[string][]string{
	"model": nil, "language": nil, "prompt": nil, "temperature": nil, "user": nil,
	"response_format":         {"json", "text", "srt", "verbose_json", "vtt"},
	"stream":                  {"true", "false"},
	"timestamp_granularities": {"segment"},
	"chunking_strategy":       {"auto"},
}

type audioRequest struct {
	llm.TranscribeOptions
	format string
	stream bool
}

func readAudioRequest(fields map[string][]string) (r audioRequest, err error) {
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		allowed, known := audioFields[name]
		for _, value := range fields[name] {
			switch {
			case value == "":
			case !known:
				return r, service.Invalid(name[:min(len(name), 80)], "the field %.80q is not supported", name)
			case allowed != nil && !slices.Contains(allowed, strings.ToLower(value)):
				return r, service.Invalid(name, "%s must be %s, not %.80q", name, strings.Join(allowed, " or "), value)
			case value != fields[name][0]:
				return r, service.Invalid(name, "%s has two values", name)
			}
		}
	}
	get := func(name string) string { return cmp.Or(fields[name]...) }
	r.Language, r.Prompt = get("language"), get("prompt")
	r.format, r.stream = strings.ToLower(cmp.Or(get("response_format"), "json")), strings.EqualFold(get("stream"), "true")
	temperature, err := strconv.ParseFloat(cmp.Or(get("temperature"), "0"), 32)
	if r.Temperature = float32(temperature); err != nil {
		return r, service.Invalid("temperature", "temperature must be a number")
	} else if r.stream && r.format != "json" && r.format != "text" {
		return r, service.Invalid("response_format", "the response_format of a stream must be json or text")
	}
	return r, nil
}

func listen(x *service.Exchange, task string) error {
	form, err := x.ReadForm("file")
	if err != nil {
		return err
	}
	r, err := readAudioRequest(form.Fields)
	if r.Translate = task == "translate"; err != nil {
		return err
	}
	// The options are tried on no audio, so that a fault in them costs no decoding.
	if _, err := transcript.Collect(x.Model.Transcribe(x.Context, nil, &r.TranscribeOptions)); err != nil {
		return err
	}
	samples, err := decodeAudio(x, form.File)
	if err != nil {
		return err
	}
	seconds := float64(len(samples)) / llm.SampleRate
	usage := object{"type": "duration", "seconds": math.Ceil(seconds)}
	segments := func(yield func(llm.Segment, error) bool) {
		for s, err := range x.Model.Transcribe(x.Context, samples, &r.TranscribeOptions) {
			if x.Report.Usage.Generated += len(s.Tokens); !yield(s, err) {
				return
			}
		}
	}

	if r.stream {
		return streamTranscript(x, segments)
	} else if format := transcript.Format(r.format); format == transcript.SRT || format == transcript.VTT {
		var text strings.Builder
		if err := transcript.Write(&text, format, segments); err != nil {
			return err
		}
		return x.Text("text/plain", text.String())
	}
	switch t, err := transcript.Collect(segments); {
	case err != nil:
		return err
	case r.format == "text":
		return x.Text("text/plain", t.Text+"\n")
	case r.format == "json":
		return x.JSON(object{"text": t.Text, "usage": usage})
	default:
		language := cmp.Or(speech.Names[t.Language], t.Language)
		if r.Translate {
			language = speech.Names["en"]
		}
		return x.JSON(object{"task": task, "language": language, "duration": seconds, "text": t.Text, "segments": t.Segments, "usage": usage})
	}
}

// decodeAudio pays for the samples as they come, since a small file can hold many.
func decodeAudio(x *service.Exchange, file io.Reader) ([]float32, error) {
	var blocks [][]float32
	for block, err := range audio.Blocks(x.Context, file, &audio.Options{Rate: llm.SampleRate}) {
		if err != nil {
			return nil, cmp.Or(x.Context.Err(), service.Invalid("file", "%v", err))
		} else if err := x.Hold(4*int64(len(block)), "its audio"); err != nil {
			return nil, err
		}
		blocks = append(blocks, block)
	}
	return slices.Concat(blocks...), nil
}

func streamTranscript(x *service.Exchange, segments iter.Seq2[llm.Segment, error]) error {
	var text strings.Builder
	for piece, err := range x.BeginStream(func(yield func(llm.Piece, error) bool) {
		segments(func(s llm.Segment, err error) bool { return yield(llm.Piece{Text: s.Text}, err) })
	}) {
		if err != nil {
			return err
		} else if text.Len() == 0 {
			piece.Text = strings.TrimLeft(piece.Text, " ")
		}
		text.WriteString(piece.Text)
		if err := x.Event(object{"type": "transcript.text.delta", "delta": piece.Text}); err != nil {
			return err
		}
	}
	return cmp.Or(x.Event(object{"type": "transcript.text.done", "text": text.String()}), x.Done())
}
