package llm_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heddle/heddle/audio"
	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/llm"
)

var publishedWhisper = flag.Bool("whisper", false, "compare whisper-tiny and whisper-base with transformers, and try a recording in many formats")

// A hearing is a case for testdata/whisper.py.
type hearing struct {
	llm.TranscribeOptions
	Folder, Samples string

	name    string
	samples []float32
}

// compareHearings holds each transcript to that of transformers, and the mean log-probability of a lone window too.
func compareHearings(t *testing.T, cases []hearing) {
	folder := t.TempDir()
	write := func(name string, data []byte) string {
		must(0, os.WriteFile(filepath.Join(folder, name), data, 0o666))(t)
		return filepath.Join(folder, name)
	}
	for i := range cases {
		cases[i].Samples = write(fmt.Sprint(i), view.Bytes(cases[i].samples))
	}
	out := write("out.json", nil)
	python := exec.CommandContext(t.Context(), testenv.Python(t), "testdata/whisper.py", out, write("cases.json", must(json.Marshal(cases))(t)))
	python.Env = append(os.Environ(), "HF_HUB_OFFLINE=1")
	if output, err := python.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	var results []struct {
		Language string
		Segments []llm.Segment // in milliseconds
		LogProbs []float64
	}
	must(0, json.Unmarshal(must(os.ReadFile(out))(t), &results))(t)

	models := map[string]*llm.Model{}
	for i, c := range cases {
		if models[c.Folder] == nil {
			models[c.Folder] = open(t, converted(t, c.Folder, "f32"), nil)
		}
		c.Unguarded = true
		got, want := must(transcribe(t.Context(), models[c.Folder], c.samples, &c.TranscribeOptions))(t), results[i]
		length := time.Duration(len(c.samples)/160) * 10 * time.Millisecond
		same := slices.EqualFunc(got, want.Segments, func(got, s llm.Segment) bool {
			// transformers leaves out the opening time of a window's only segment, and guesses the end of an open one.
			start, end := min(s.Start*time.Millisecond, length), min(s.End*time.Millisecond, length)
			closed := must(models[c.Folder].Detokenize(got.Tokens[len(got.Tokens)-1:]))(t) == ""
			return got.Text == s.Text && got.Language == want.Language && (got.Start == start || got.Window == start) && (got.End == end || !closed)
		})
		if !same || len(got) == 0 {
			t.Errorf("%s: got\n%v\nwant %s\n%v", c.name, got, want.Language, want.Segments)
			continue
		}
		t.Logf("%s: %v of %s in %d segments: %.60q", c.name, length, want.Language, len(got), joined(got))
		var mean float64
		for _, x := range want.LogProbs {
			mean += x / float64(len(want.LogProbs))
		}
		if c.NoTimestamps && math.Abs(float64(got[0].LogProb)-mean) > 0.002 {
			t.Errorf("%s: the mean log-probability is %v, want %v", c.name, got[0].LogProb, mean)
		}
	}
}

func TestATinyWhisperAgreesWithTransformers(t *testing.T) {
	if testing.Short() {
		t.Skip("runs transformers")
	}
	// It is loudest in its last window, whose peak the others' features must know.
	random, samples := rand.New(rand.NewPCG(1, 2)), hum(9.317)
	for i := range samples {
		samples[i] = (samples[i] + 1e-4*random.Float32()) * float32(math.Pow(10, float64(i-len(samples))/float64(len(samples))))
	}
	folder := t.TempDir()
	compareHearings(t, []hearing{
		{name: "long", Folder: folder, samples: samples},
		{name: "short", Folder: folder, samples: samples[:31900]},
		{name: "plain", Folder: folder, samples: samples[:9000], TranscribeOptions: llm.TranscribeOptions{NoTimestamps: true}},
		{name: "translated", Folder: folder, samples: samples[40000:], TranscribeOptions: llm.TranscribeOptions{Language: "de", Translate: true}},
		{name: "prompted", Folder: folder, samples: samples[:90000], TranscribeOptions: llm.TranscribeOptions{Language: "zh", Prompt: "A, b"}},
		{name: "continued", Folder: folder, samples: samples, TranscribeOptions: llm.TranscribeOptions{PreviousText: true}},
	})
}

// record returns the samples of the file out, which a script makes from the recordings in $R or the text in $BOOK.
func record(t *testing.T, script string) []float32 {
	t.Helper()
	testenv.Tool(t, "sox")
	testenv.Tool(t, "espeak-ng")
	shell := exec.Command("sh", "-ec", script)
	shell.Dir, shell.Env = t.TempDir(), append(os.Environ(), "R="+testenv.Recordings(t), "BOOK="+testenv.Data(t, "text/war-and-peace-book1.txt"))
	if output, err := shell.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", script, err, output)
	}
	return must(audio.ReadFile(t.Context(), filepath.Join(shell.Dir, "out"), nil))(t)
}

func needPublishedWhisper(t *testing.T) {
	if !*publishedWhisper {
		t.Skip("it takes minutes, so it needs the flag -whisper")
	}
}

func TestPublishedWhispersAgreeWithTransformers(t *testing.T) {
	needPublishedWhisper(t)
	var cases []hearing
	add := func(script string, options ...llm.TranscribeOptions) {
		samples := record(t, script)
		for _, o := range append(options, llm.TranscribeOptions{}) {
			for _, name := range []string{"whisper-tiny", "whisper-base"} {
				cases = append(cases, hearing{o, testenv.Model(t, "openai/"+name), "", fmt.Sprintf("%s %.40s %v", name, script, o), samples})
			}
		}
	}
	add("cp $R/librivox/*0870.wav out", llm.TranscribeOptions{NoTimestamps: true}, llm.TranscribeOptions{Prompt: "Mr. John Dashwood"})
	for _, name := range []string{"librivox/*0880", "librivox/*0890", "librivox/*0920", "librivox/*0930", "cards/005"} {
		add("cp $R/" + name + ".wav out")
	}
	add("sox $R/librivox/*.wav $R/cards/*.wav -t wav out", llm.TranscribeOptions{PreviousText: true})
	add(`espeak-ng -v de -w out "Guten Morgen. Der Zug nach Berlin fährt heute um neun Uhr ab."`, llm.TranscribeOptions{Translate: true})
	add(`espeak-ng -v es -w out "Buenos días. Mañana vamos a visitar la ciudad con nuestros amigos."`)
	add(`tail -c +3001 $BOOK | head -c 2300 | tr '\r\n' '  ' | espeak-ng -v en-us -s 165 -w out`)
	if long := cases[len(cases)-1].samples; len(long) < 120*llm.SampleRate {
		t.Fatalf("the longest recording has only %d seconds", len(long)/llm.SampleRate)
	}
	compareHearings(t, cases)
}

func TestARecordingGivesTheSameWordsHoweverItIsSaved(t *testing.T) {
	needPublishedWhisper(t)
	m := open(t, converted(t, testenv.Model(t, "openai/whisper-base"), "q8_0"), nil)
	text := func(script string) string {
		return joined(must(transcribe(t.Context(), m, record(t, "cp $R/librivox/*0880.wav in.wav; "+script), nil))(t))
	}
	words := func(text string) string {
		return strings.ToLower(regexp.MustCompile(`\W+`).ReplaceAllString(text, " "))
	}
	want := text("cp in.wav out")
	for _, script := range []string{
		"sox -R in.wav -t wav -r 8000 out", "sox -R in.wav -t wav -r 8000 -e mu-law out", "sox -R in.wav -t wav -r 11025 -c 2 out",
		"sox -R in.wav -t wav -r 22050 -b 24 out", "sox -R in.wav -t wav -r 44100 -c 2 -e float out", "sox -R in.wav -t wav -r 48000 -c 2 -b 32 out",
		"sox -R in.wav -t wav -e float -b 64 out remix 1 0", "sox -R in.wav -t flac -r 24000 out", "sox -R in.wav -t flac -r 48000 -c 2 -b 24 out",
		"lame --resample 22.05 in.wav out", "sox -R in.wav -r 44100 -c 2 cd.wav; lame -V 2 cd.wav out",
		"oggenc in.wav -o out", "sox -R in.wav -r 48000 -c 2 dat.wav; oggenc -q 6 dat.wav -o out", "opusenc --bitrate 24 in.wav out",
	} {
		if got := text(script); words(got) != words(want) || want == "" {
			t.Errorf("%s: got %q, want %q", script, got, want)
		} else if got != want {
			t.Logf("%s: %q is spelt otherwise than %q", script, got, want)
		}
	}
	// These encodings lose enough to change a word, whoever decodes them.
	for encode, decode := range map[string]string{
		"lame --resample 8 -b 32 in.wav lossy; ":                         "lame --mp3input --decode lossy out",
		"sox -R in.wav -r 48000 -c 2 dat.wav; oggenc dat.wav -o lossy; ": "oggdec lossy -o out",
	} {
		if got, want := text(encode+"mv lossy out"), text(encode+decode); got != want {
			t.Errorf("%sgot %q, want %q", encode, got, want)
		}
	}
}

func TestWhisperHearsSpeechAndNothingElse(t *testing.T) {
	if testing.Short() {
		t.Skip("runs a published model")
	}
	m := open(t, converted(t, testenv.Model(t, "openai/whisper-tiny"), "q8_0"), nil)
	for _, sound := range []string{"trim 0 5", "synth 5 pinknoise vol 0.01", "synth 5 whitenoise vol 0.3", "synth 0.05 sine 300"} {
		if got := must(transcribe(t.Context(), m, record(t, "sox -R -n -r 16000 -b 16 -t wav out "+sound), nil))(t); len(got) > 0 {
			t.Errorf("%s gives %+v", sound, got)
		}
	}
	// The language is that of the first window with speech.
	late := record(t, "sox -R -n -r 16000 -b 16 noise.wav synth 30 whitenoise vol 0.1; sox noise.wav $R/librivox/*0880.wav -t wav out pad 0 40")
	got := must(transcribe(t.Context(), m, late, nil))(t)
	if !strings.Contains(joined(got), "young man") || got[0].Language != "en" || got[0].Start < 30*time.Second || got[len(got)-1].End > 40*time.Second {
		t.Errorf("got %+v", got)
	}
}
