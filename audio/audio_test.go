package audio_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/heddle/heddle/audio"
	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/internal/view"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// signal returns two channels that are partly alike: chirps, with bursts of noise that call for short blocks.
func signal(rate int, seconds float64) (samples []float32) {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range int(seconds * float64(rate)) {
		t := float64(i) / float64(rate)
		both := 0.3*math.Sin(2*math.Pi*(200+900*t)*t) + 0.3*math.Exp(-150*math.Mod(t+0.1, 0.23))*(2*random.Float64()-1)
		samples = append(samples, float32(both), float32(0.7*both+0.2*t/seconds*math.Sin(2*math.Pi*0.31*float64(i))))
	}
	return samples
}

// run runs a shell command in a folder of its own, where the signal is in.wav, and returns its output.
func run(t testing.TB, rate int, seconds float64, script string) []byte {
	t.Helper()
	for _, tool := range []string{"sox", "lame", "flac", "oggenc", "opusenc"} {
		testenv.Tool(t, tool)
	}
	shell := exec.Command("sh", "-ec", fmt.Sprintf("sox -D -t f32 -r %d -c 2 - -b 16 in.wav; %s", rate, script))
	var messages strings.Builder
	shell.Dir, shell.Stdin, shell.Stderr = t.TempDir(), bytes.NewReader(view.Bytes(signal(rate, seconds))), &messages
	output, err := shell.Output()
	if err != nil {
		t.Fatalf("%s: %v: %s", script, err, &messages)
	}
	return output
}

func decode(file []byte, rate int) ([]float32, error) {
	return audio.Decode(context.Background(), bytes.NewReader(file), &audio.Options{Rate: rate})
}

// noise returns the power of the difference, in decibels under that of want.
func noise(got, want []float32) float64 {
	var difference, power float64
	for i, x := range want {
		difference, power = difference+math.Pow(float64(got[i]-x), 2), power+float64(x*x)
	}
	return -10 * math.Log10(difference/power)
}

// Each file is decoded by its codec's own program too, whose rounding to 16 bits sets the tolerance.
func TestDecodersAgreeWithTheReferenceOnes(t *testing.T) {
	var logged strings.Builder
	log.SetOutput(&logged)
	defer log.SetOutput(os.Stderr)
	check := func(rate int, encode, toWAV string, decibels float64) {
		t.Run(fmt.Sprint(rate, " ", encode), func(t *testing.T) {
			folder := t.TempDir()
			want := view.As[float32](run(t, rate, 1.1, fmt.Sprintf("%s; cp out %s; %s; sox ref.wav -t f32 -c 1 -", encode, folder, toWAV)))
			got := must(audio.ReadFile(t.Context(), filepath.Join(folder, "out"), &audio.Options{Rate: rate}))
			if len(got) != len(want) {
				t.Fatalf("got %d samples, want %d", len(got), len(want))
			}
			if n := noise(got, want); !(n >= decibels) {
				t.Errorf("the difference is only %.1f dB down", n)
			}
		})
	}
	for _, format := range []string{"-b 8", "-b 16", "-b 24", "-b 32", "-e float -b 32", "-e float -b 64", "-e a-law", "-e mu-law", "-c 1", "-c 6"} {
		check(8000, "sox in.wav -t wav "+format+" out", "cp out ref.wav", 120)
	}
	for _, rate := range []int{8000, 11025, 24000, 44100, 176400} {
		check(rate, "flac in.wav -o out", "cp in.wav ref.wav", 120)
	}
	check(24000, "sox in.wav -b 24 -c 1 ref.wav; flac -8 -b 1000 ref.wav -o out", "true", 120)
	for _, rate := range []int{8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000} {
		for _, settings := range []string{"-V 4", "-m m -b 64 -p"} {
			check(rate, fmt.Sprintf("lame %s --resample %g in.wav out", settings, float64(rate)/1000), "lame --decode --mp3input out ref.wav", 70)
		}
	}
	check(44100, "lame -m s -b 320 --tt Title --add-id3v2 in.wav out", "lame --decode --mp3input out ref.wav", 70)
	for _, rate := range []int{8000, 16000, 22050, 44100, 48000} {
		check(rate, "oggenc -q 0 in.wav -o out", "oggdec out -o ref.wav", 70)
		check(rate, "oggenc -q 8 --downmix in.wav -o out", "oggdec out -o ref.wav", 70)
	}
	check(48000, "sox in.wav -c 6 six.wav; oggenc six.wav -o out", "oggdec out -o ref.wav", 70)
	for _, settings := range []string{"--bitrate 96", "--bitrate 12 --speech --downmix-mono", "--bitrate 24 --speech --framesize 60"} {
		check(48000, "opusenc "+settings+" in.wav out", "opusdec --float out ref.wav", 30)
	}
	if logged.Len() > 0 {
		t.Errorf("a decoder logged %.200s", &logged)
	}
}

func TestResamplingKeepsTonesAndRemovesAliases(t *testing.T) {
	tone := func(hertz float64, rate int) (samples []float32) {
		for i := range rate {
			samples = append(samples, float32(math.Sin(2*math.Pi*hertz*float64(i)/float64(rate))))
		}
		return samples
	}
	for rate, decibels := range map[int]float64{8000: 85, 11025: 85, 16000: 85, 22050: 85, 44100: 85, 48000: 85, 384000: 85, 44101: 60} {
		hertz := 0.43 * float64(min(rate, 16000))
		got, want := must(audio.Resample(tone(hertz, rate), rate, 16000)), tone(hertz, 16000)
		if n := noise(got[100:], want[100:15900]); len(got) != len(want) || n < decibels {
			t.Errorf("from %d, there are %d samples with noise %.1f dB down", rate, len(got), n)
		}
		if rate >= 22050 {
			if alias := slices.Max(must(audio.Resample(tone(9000, rate), rate, 16000))[100:15900]); alias > 3e-5 {
				t.Errorf("from %d, 9 kHz leaves %v", rate, alias)
			}
		}
	}
}

func TestFilesAsProgramsLeaveThem(t *testing.T) {
	file := func(script string) []byte { return run(t, 16000, 1, script) }
	wav, mp3, ogg, flac := file("cat in.wav"), file("lame -b 64 in.wav -o out; cat out"), file("oggenc in.wav -o -"), file("flac in.wav -o out; cat out")
	sized := func(riff, data uint32) []byte {
		changed := slices.Clone(wav)
		binary.LittleEndian.PutUint32(changed[4:], riff)
		binary.LittleEndian.PutUint32(changed[40:], data)
		return changed
	}
	id3 := slices.Concat([]byte("ID3\x04\x00\x00\x00\x00\x20\x00"), mp3[:0x1000]) // a picture that looks like frames
	tag := append([]byte("TAG"), make([]byte, 125)...)
	for name, c := range map[string]struct {
		file []byte
		like [][]byte
	}{
		"a WAV that was piped":          {sized(math.MaxUint32, math.MaxUint32), [][]byte{wav}},
		"a WAV that sox piped":          {sized(0x7ffff024, 0x7ffff000), [][]byte{wav}},
		"a WAV whose writer was killed": {sized(36, 0), [][]byte{wav}},
		"a WAV with more chunks":        {slices.Concat(wav[:36], []byte("LIST\x03\x00\x00\x00abc\x00"), wav[36:], []byte("id3 \x04\x00\x00\x00abcd")), [][]byte{wav}},
		"a FLAC that was piped":         {file("sox in.wav -t s16 - | sox -t s16 -r 16000 -c 2 - -t flac - | cat"), [][]byte{wav}},
		"a FLAC with tags":              {slices.Concat(id3, flac, tag), [][]byte{wav}},
		"an MP3 with tags and padding":  {slices.Concat(id3, make([]byte, 99), mp3, tag), [][]byte{mp3}},
		"MP3s end to end":               {slices.Concat(mp3, tag, id3, mp3), [][]byte{mp3, mp3}},
		"Oggs end to end":               {slices.Concat(ogg, ogg, tag), [][]byte{ogg, ogg}},
	} {
		var want []float32
		for _, part := range c.like {
			want = append(want, must(decode(part, 0))...)
		}
		got, err := audio.Decode(t.Context(), iotest.OneByteReader(bytes.NewReader(c.file)), nil)
		if err != nil || !slices.Equal(got, want) || len(want) != 16000*len(c.like) {
			t.Errorf("%s: got %d samples, want the same %d: %v", name, len(got), len(want), err)
		}
	}
	if got, err := decode(slices.Concat(ogg, run(t, 48000, 1, "opusenc in.wav -")), 0); err != nil || len(got) != 2*16000 {
		t.Errorf("Vorbis and then Opus give %d samples: %v", len(got), err)
	}

	flipped := func(file []byte) []byte {
		changed := slices.Clone(file)
		changed[len(file)-200] ^= 1
		return changed
	}
	for want, file := range map[string][]byte{
		"is empty": nil, "MP4 or M4A": []byte("\x00\x00\x00\x20ftypM4A "), "WebM": []byte("\x1a\x45\xdf\xa3"), "HTML": []byte("<!doctype html>"),
		`begins with "plain te"`: []byte("plain text"), "ADPCM": file("sox in.wav -e ima-adpcm -t wav -"),
		"WAV file is cut short": wav[:9001], "FLAC file is cut short": flac[:len(flac)-99], "MP3 file is cut short": mp3[:3001], "Ogg file is cut short": ogg[:len(ogg)-99],
		"page fails its checksum": flipped(ogg), "FLAC file cannot be read": flipped(flac),
		"frame fails its checksum": append(run(t, 24000, 1, "flac in.wav -o out; head -c -1 out"), 0),
		"neither Vorbis nor Opus":  file("flac --ogg in.wav -o out; cat out"),
		"the rate is 500 ":         file("sox in.wav -r 500 -t wav -"),
		"no finite number":         append(file("sox in.wav -e float -b 32 -c 1 out.wav; head -c -4 out.wav"), 0xff, 0xff, 0xff, 0xff),
	} {
		if _, err := decode(file, 0); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	for _, file := range [][]byte{wav, flac, mp3, ogg} {
		failure := errors.New("the disk failed")
		if _, err := audio.Decode(t.Context(), io.MultiReader(bytes.NewReader(file[:len(file)/2]), iotest.ErrReader(failure)), nil); !errors.Is(err, failure) {
			t.Errorf("%q: got %v", file[:4], err)
		}
	}
}

func TestAnEndlessFileIsStopped(t *testing.T) {
	endless := func() io.Reader {
		header := "RIFF\xff\xff\xff\xffWAVEfmt \x10\x00\x00\x00\x01\x00\x01\x00\x80\x3e\x00\x00\x00\x7d\x00\x00\x02\x00\x10\x00data\xff\xff\xff\xff"
		return io.MultiReader(strings.NewReader(header), rand.NewChaCha8([32]byte{}))
	}
	if _, err := audio.Decode(t.Context(), endless(), &audio.Options{MaxDuration: time.Minute}); !errors.Is(err, audio.ErrTooLong) {
		t.Errorf("got %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	var last error
	for _, last = range audio.Blocks(ctx, endless(), nil) {
		cancel()
	}
	if cancel(); last != context.Canceled {
		t.Errorf("got %v", last)
	}
}
