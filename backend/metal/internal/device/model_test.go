//go:build linux && amd64

package device_test

import (
	"strings"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/llm"
)

func TestStories(t *testing.T) {
	const want = ", there was a little girl named Lily. She loved to play outside in the park."
	d, _ := open(t, true)
	host := must(cpu.Open(nil))
	defer host.Close()
	for name, options := range map[string]*llm.Options{
		"stories260K.gguf":        {Devices: []backend.Device{d}},
		"stories260K-Q4_K_M.gguf": {Devices: []backend.Device{d, host}, Split: llm.Split{Tensor: true}},
	} {
		m := must(llm.Open(t.Context(), testenv.Data(t, "models/"+name), options))
		defer m.Close()
		reply, err := llm.Collect(m.Generate(t.Context(), "Once upon a time", &llm.GenerateOptions{MaxTokens: 32, LogitBias: map[llm.Token]float32{5: -9}, LogProbs: options.Split.Tensor}))
		if err != nil || !strings.HasPrefix(reply.Content, want) {
			t.Errorf("%s: got %q, %v", name, reply.Content, err)
		}
	}
}
