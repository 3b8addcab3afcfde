package card

import (
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cuda"
	"github.com/heddle/heddle/bench/synthetic"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/llmtest"
)

// TestSpeech holds a tiny Whisper, and one of whisper-base's shape, against F32 arithmetic on the CPU.
func TestSpeech(t *testing.T) {
	c := begin(t)
	check := func(what string, off float64, err error) {
		if c.note("%s %.4f", what, off); err != nil || off > llmtest.GPUTolerance {
			t.Errorf("%s: off by %.4f: %v", what, off, err)
		}
	}
	share := func(i int) cuda.Options { return cuda.Options{Share: i, Shares: 2} }
	whole, halves := []backend.Device{c.gpu(cuda.Options{})}, []backend.Device{c.gpu(share(1)), c.gpu(share(2))}
	for _, run := range []struct {
		what, mix string
		options   llm.Options
	}{
		{"F32", "f32", llm.Options{Devices: whole}},
		{"F16", "f16", llm.Options{Devices: whole}},
		{"pipeline", "q8_0", llm.Options{Devices: halves}},
		{"by tensor", "q8_0", llm.Options{Devices: halves, Split: llm.Split{Tensor: true}}},
	} {
		off, err := llmtest.CompareSpeech(t.Context(), run.mix, run.options)
		check(run.what, off, err)
	}
	base, err := gguf.OpenFS(synthetic.FS(), "whisper-base:q8_0")
	if err != nil {
		t.Fatal(err)
	}
	defer base.Close()
	off, err := llmtest.CompareSpeechFile(t.Context(), base, llm.Options{Devices: whole})
	check("base", off, err)
}
