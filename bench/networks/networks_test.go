package networks

import (
	"encoding/json"
	"flag"
	"math"
	"os"
	"testing"
	"time"

	"github.com/heddle/heddle/graph"
)

var peerFile = flag.String("peer", "", "a `file` from peer.py, to compare times and errors with")

// Each network is defined under the same name in peer.py, which makes its tensors in the same order.
var networks = []struct {
	name  string
	build func(*builder) graph.Value
}{
	{"resnet50-1", func(b *builder) graph.Value { return b.resNet50(1) }},
	{"resnet50-64", func(b *builder) graph.Value { return b.resNet50(64) }},
	{"mobilenet-1", func(b *builder) graph.Value { return b.mobileNetV2(1) }},
	{"mobilenet-64", func(b *builder) graph.Value { return b.mobileNetV2(64) }},
	{"vit-1", func(b *builder) graph.Value { return b.encoder(1, 197, 4) }},
	{"vit-64", func(b *builder) graph.Value { return b.encoder(64, 197, 1) }},
	{"whisper", func(b *builder) graph.Value { return b.encoder(1, 1500, 4) }},
	{"top10-1", func(b *builder) graph.Value { return b.search(1, 10) }},
	{"top100-64", func(b *builder) graph.Value { return b.search(64, 100) }},
}

func (b *builder) linear(x graph.Value, outputs int) graph.Value {
	return x.Linear(b.matrix(1, outputs, x.Size(-1))).Add(b.bias(outputs))
}

func (b *builder) conv(x graph.Value, outputs, size, stride int, gain float64) graph.Value {
	filters := b.matrix(gain, outputs, x.Size(1), size, size)
	return x.Conv2D(filters, &graph.ConvOptions{Stride: [2]int{stride, stride}, Padding: [2]int{size / 2, size / 2}, Bias: b.bias(outputs)})
}

func (b *builder) layerNorm(x graph.Value) graph.Value {
	return x.LayerNorm(b.weight(1, 0.1, x.Size(-1)), b.bias(x.Size(-1)), 1e-5)
}

func (b *builder) resNet50(batch int) graph.Value {
	x := b.conv(b.input(batch, 3, 224, 224), 64, 7, 2, math.Sqrt2).ReLU()
	x = x.MaxPool(graph.PoolOptions{Size: [2]int{3, 3}, Stride: [2]int{2, 2}, Padding: [2]int{1, 1}})
	for stage, blocks := range []int{3, 4, 6, 3} {
		for block := range blocks {
			width, stride, skip := 64<<stage, 1, x
			if block == 0 {
				stride = min(stage+1, 2)
				skip = b.conv(x, 4*width, 1, stride, 1)
			}
			x = b.conv(x, width, 1, 1, math.Sqrt2).ReLU()
			x = b.conv(x, width, 3, stride, math.Sqrt2).ReLU()
			x = b.conv(x, 4*width, 1, 1, 0.5).Add(skip).ReLU()
		}
	}
	return b.linear(x.Reshape(batch, 2048, 49).Mean(2), 1000)
}

func (b *builder) mobileNetV2(batch int) graph.Value {
	x := b.conv(b.input(batch, 3, 224, 224), 32, 3, 2, math.Sqrt2).Clamp(0, 6)
	for _, s := range []struct{ expansion, outputs, blocks, stride int }{
		{1, 16, 1, 1}, {6, 24, 2, 2}, {6, 32, 3, 2}, {6, 64, 4, 2}, {6, 96, 3, 1}, {6, 160, 3, 2}, {6, 320, 1, 1},
	} {
		for block := range s.blocks {
			width, skip := s.expansion*x.Size(1), x
			if s.expansion > 1 {
				x = b.conv(x, width, 1, 1, math.Sqrt2).Clamp(0, 6)
			}
			filters := b.matrix(1, width, 1, 3, 3)
			x = x.Conv2D(filters, &graph.ConvOptions{Stride: [2]int{s.stride, s.stride}, Padding: [2]int{1, 1}, Groups: width, Bias: b.bias(width)})
			if x, s.stride = b.conv(x.Clamp(0, 6), s.outputs, 1, 1, 1), 1; block > 0 {
				x = x.Add(skip)
			}
		}
	}
	return b.linear(b.conv(x, 1280, 1, 1, math.Sqrt2).Clamp(0, 6).Reshape(batch, 1280, 49).Mean(2), 1000)
}

// encoder is that of ViT-B and of Whisper-small. It returns the first few tokens of each sequence.
func (b *builder) encoder(batch, tokens, kept int) graph.Value {
	const layers, heads, size, width = 12, 12, 64, 768
	x := b.input(batch, tokens, width)
	for range layers {
		normed := b.layerNorm(x)
		project := func() graph.Value { return b.linear(normed, width).Reshape(batch, tokens, heads, size) }
		q, k, v := project(), project(), project()
		x = b.linear(q.Attention(k, v, nil).Reshape(batch, tokens, width), width).Add(x)
		x = b.linear(b.linear(b.layerNorm(x), 4*width).GELU(), width).Add(x)
	}
	return b.layerNorm(x).Slice(1, 0, kept)
}

func (b *builder) search(queries, k int) graph.Value {
	scores, _ := b.input(queries, 384).Linear(b.matrix(1, 1_000_000, 384)).TopK(k)
	return scores
}

// A peerResult is what PyTorch made of a network.
type peerResult struct {
	Milliseconds, Error float64   // in F16
	Exact               []float64 // the output in float64, or the start of it

	// These are for embeddings.
	Model string
	Texts []string
}

func readPeers(b *testing.B) (peers map[string]peerResult) {
	if *peerFile != "" {
		text, err := os.ReadFile(*peerFile)
		check(b, err)
		check(b, json.Unmarshal(text, &peers))
	}
	return peers
}

// compare reports how many times faster than the peer a run was, and fails if its
// error against float64 is over twice the peer's.
func (p peerResult) compare(b *testing.B, spent time.Duration, got []float32) {
	off := relativeError(got, p.Exact)
	b.ReportMetric(p.Milliseconds, "peer-ms")
	b.ReportMetric(p.Milliseconds/1000/spent.Seconds(), "speedup")
	b.ReportMetric(off/p.Error, "error/peer")
	if !(off <= 2*p.Error) {
		b.Errorf("a run takes %v, but the relative error is %.2e, and PyTorch's %.2e", spent, off, p.Error)
	}
}

// BenchmarkNetwork reports the median time of a run, and with -peer compares it with PyTorch's.
func BenchmarkNetwork(b *testing.B) {
	peers, device := readPeers(b), openDevice(b)
	for _, n := range networks {
		b.Run(n.name, func(b *testing.B) {
			r, y := compile(b, device, n.build)
			spent := medianRun(b, r)
			b.ReportMetric(spent.Seconds()*1000, "ms")
			if peer, ok := peers[n.name]; ok {
				got, err := graph.Get[float32](r, y, nil)
				check(b, err)
				peer.compare(b, spent, got)
			}
			printKernels(b, r)
		})
	}
}

func relativeError(got []float32, want []float64) float64 {
	var off, norm float64
	for i, w := range want {
		off, norm = math.Hypot(off, float64(got[i])-w), math.Hypot(norm, w)
	}
	return off / norm
}
