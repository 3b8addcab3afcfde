package networks

import (
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/convert"
)

// BenchmarkEmbed times one call of Embed on the texts and the model that peer.py gave to
// sentence-transformers, with F16 weights. Both times include tokenizing.
func BenchmarkEmbed(b *testing.B) {
	peer, ok := readPeers(b)["embed"]
	if !ok {
		b.Skip("needs -peer, from a run of peer.py that was given a model")
	}
	path := filepath.Join(b.TempDir(), "model.gguf")
	check(b, convert.File(b.Context(), peer.Model, path, &convert.Options{Type: "f16"}))
	m, err := llm.Open(b.Context(), path, &llm.Options{Devices: []backend.Device{openDevice(b)}})
	check(b, err)
	defer m.Close()
	var vectors [][]float32
	spent := medianOf(b, func() time.Duration {
		start := time.Now()
		vectors, _, err = m.Embed(b.Context(), peer.Texts, nil)
		check(b, err)
		return time.Since(start)
	})
	b.ReportMetric(float64(len(peer.Texts))/spent.Seconds(), "texts/s")
	peer.compare(b, spent, slices.Concat(vectors...))
}
