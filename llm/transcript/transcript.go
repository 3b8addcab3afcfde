package transcript

import (
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"strings"
	"time"
	"unicode"

	"github.com/heddle/heddle/llm"
)

// A Format is a way to write a transcript.
type Format string

// The formats.
const (
	Text Format = "text" // a line for each segment
	SRT  Format = "srt"
	VTT  Format = "vtt"
	JSON Format = "json" // a [Transcript]
)

// A Transcript is a whole recording's, with the names that Whisper's own program gives in JSON.
type Transcript struct {
	Text     string  `json:"text"`
	Language string  `json:"language"` // a code, or empty if there is no speech
	Segments []Entry `json:"segments"`
}

// An Entry is an [llm.Segment], with its times in seconds.
type Entry struct {
	ID          int         `json:"id"`
	Seek        int64       `json:"seek"` // the window's start, in hundredths of a second
	Start       float64     `json:"start"`
	End         float64     `json:"end"`
	Text        string      `json:"text"`
	Tokens      []llm.Token `json:"tokens"`
	Temperature float32     `json:"temperature"`
	LogProb     float32     `json:"avg_logprob"`
	Compression float32     `json:"compression_ratio"`
	NoSpeech    float32     `json:"no_speech_prob"`
}

// Collect gathers all the segments.
func Collect(segments iter.Seq2[llm.Segment, error]) (Transcript, error) {
	t, text := Transcript{Segments: []Entry{}}, strings.Builder{}
	for s, err := range segments {
		if err != nil {
			return Transcript{}, err
		}
		text.WriteString(s.Text)
		t.Language, t.Segments = s.Language, append(t.Segments, Entry{
			len(t.Segments), s.Window.Milliseconds() / 10, float64(s.Start.Milliseconds()) / 1000, float64(s.End.Milliseconds()) / 1000,
			s.Text, s.Tokens, s.Temperature, s.LogProb, s.Compression, s.NoSpeech,
		})
	}
	t.Text = strings.TrimSpace(text.String())
	return t, nil
}

// Write writes each segment as it comes, except in JSON, which is written at the end.
// In the other formats a segment's text becomes one line, which cannot be taken for a cue's
// times or for markup.
func Write(w io.Writer, format Format, segments iter.Seq2[llm.Segment, error]) error {
	header := ""
	switch format {
	case Text, SRT:
	case VTT:
		header = "WEBVTT\n\n"
	case JSON:
		t, err := Collect(segments)
		if err != nil {
			return err
		}
		return json.NewEncoder(w).Encode(t)
	default:
		return fmt.Errorf("the format %.40q is not %s, %s, %s or %s", format, Text, SRT, VTT, JSON)
	}
	number := 0
	for s, err := range segments {
		if number++; err == nil {
			_, err = io.WriteString(w, header+cue(format, number, s))
		}
		if header = ""; err != nil {
			return err
		}
	}
	_, err := io.WriteString(w, header)
	return err
}

// SRT has no escapes, so look-alikes stand in.
var (
	srtText = strings.NewReplacer("<", "‹", ">", "›", `{\`, "{ \\")
	vttText = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")
)

func cue(format Format, number int, s llm.Segment) string {
	line := strings.Join(strings.FieldsFunc(s.Text, func(r rune) bool { return r == ' ' || unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp) }), " ")
	switch format {
	case SRT:
		return fmt.Sprintf("%d\n%s --> %s\n%s\n\n", number, clock(s.Start, ','), clock(s.End, ','), srtText.Replace(line))
	case VTT:
		return fmt.Sprintf("%s --> %s\n%s\n\n", clock(s.Start, '.'), clock(s.End, '.'), vttText.Replace(line))
	}
	return line + "\n"
}

func clock(d time.Duration, point rune) string {
	return fmt.Sprintf("%02d:%02d:%02d%c%03d", d/time.Hour, d/time.Minute%60, d/time.Second%60, point, d/time.Millisecond%1000)
}
