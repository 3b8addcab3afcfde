package card

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cuda"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/block"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/tensor"
)

// lastLogits returns the predictions after a prompt's last few tokens, and the bytes that streamed for it.
func (c *check) lastLogits(file *gguf.File, length int, split llm.Split, devices ...backend.Device) (rows [][]float32, streamed int64) {
	const kept = 24
	m, err := llm.Load(c.Context(), file, &llm.Options{Devices: devices, Split: split, Context: 4096})
	c.must(err)
	c.Cleanup(func() { m.Close() }) // so that the next model shares its weights
	random, tokens := rand.New(rand.NewPCG(3, 4)), make([]llm.Token, length)
	for i := range tokens {
		tokens[i] = llm.Token(random.IntN(m.Info().Vocabulary))
	}
	rows, err = m.Logits(c.Context(), tokens, length-kept)
	c.must(err)
	if len(devices) == 1 {
		return rows, 0
	}
	// A profile's kernels overlap differently, so it gets a run of its own.
	m.Profile(func(_ int, kernels []backend.Timing) {
		for _, k := range kernels {
			if strings.HasPrefix(k.Name, "Stream") {
				streamed += k.Bytes
			}
		}
	})
	slices.Reverse(tokens)
	_, err = m.Logits(c.Context(), tokens, length-kept)
	c.must(err)
	return rows, streamed
}

// medianError is the median row's, since in a mixture rounding changes a few tokens' experts.
func medianError(got, want [][]float32) float64 {
	var rows []float64
	for i := range want {
		rows = append(rows, relativeError(got[i], want[i]))
	}
	slices.Sort(rows)
	return rows[len(rows)/2]
}

// firstLayers returns a model that ends after so many layers.
func (c *check) firstLayers(file *gguf.File, layers int) *gguf.File {
	var metadata gguf.Metadata
	for key, value := range file.Metadata.All() {
		if strings.HasSuffix(key, ".block_count") {
			value = uint32(layers)
		}
		metadata.Set(key, value)
	}
	image, err := gguf.Image(&metadata, slices.DeleteFunc(slices.Clone(file.Tensors), func(t gguf.Tensor) bool {
		var layer int
		_, err := fmt.Sscanf(t.Name, "blk.%d.", &layer)
		return err == nil && layer >= layers
	}))
	c.must(err)
	file, err = gguf.NewFile(image, image.Size())
	c.must(err)
	return file
}

// TestStreaming holds the logits of a model that is partly in host memory against those with the
// whole model on the card, and against the CPU's.
//
// With random weights, one changed choice of an expert changes those in later layers. The CPU rounds its
// activations to 8 bits, so after 48 layers it agrees with nothing, and only a short mixture can be held against it.
func TestStreaming(t *testing.T) {
	for name, run := range map[string]struct {
		shape          string
		layers, length int
		split          llm.Split
		againstCPU     bool
	}{
		"dense":         {"llama-8b", 32, 1024, llm.Split{GPULayers: 24}, true},
		"mixture":       {"qwen3-30b-a3b", 48, 2048, llm.Split{CPUExperts: true}, false},
		"short-mixture": {"qwen3-30b-a3b", 2, 2048, llm.Split{CPUExperts: true}, true},
	} {
		t.Run(name, func(t *testing.T) {
			c := begin(t)
			if testing.Short() && run.layers > 2 {
				t.Skip("the model is large")
			}
			file, gpu, cpu := c.firstLayers(c.synthetic(run.shape+":q4_k_m"), run.layers), c.gpu(cuda.Options{}), c.cpu()
			got, streamed := c.lastLogits(file, run.length, run.split, gpu, cpu)
			if c.note("%d MB streamed", streamed/1e6); streamed == 0 {
				t.Error("nothing streamed")
			}
			compare := func(device backend.Device, bound float64) {
				want, _ := c.lastLogits(file, run.length, llm.Split{}, device)
				off := medianError(got, want)
				if c.note("%.4f from %s", off, device.Info().Name); !(off <= bound) {
					t.Errorf("the logits are off by more than %v", bound)
				}
			}
			if compare(gpu, maxRoundingError); run.againstCPU {
				compare(cpu, maxLogitError)
			}
		})
	}
}

// TestStreamedTypes has the card read each type in the panels of this CPU, which have 32 rows with AVX-512.
func TestStreamedTypes(t *testing.T) {
	c := beginParallel(t)
	const rows, columns = 1001, 1024
	gpu, cpu, random := c.gpu(cuda.Options{}), c.cpu(), rand.New(rand.NewPCG(5, 6))
	in := make([]float32, 2*columns)
	for i := range in {
		in[i] = random.Float32()
	}
	product := func(w tensor.Source, holder backend.Device) []float32 {
		g := graph.New()
		x := g.Input(tensor.F32, 2, columns)
		negated := x.Neg()
		g.Place(holder)
		y := negated.Linear(g.Weight(w))
		p, err := g.Compile(t.Context(), gpu, &graph.Options{Streaming: graph.StreamAlways}, y)
		c.must(err)
		defer p.Close()
		r, err := p.NewRunner()
		c.must(err)
		defer r.Close()
		c.must(graph.Set(r, x, in), r.Run(t.Context()))
		out, err := graph.Get[float32](r, y, nil)
		c.must(err)
		return out
	}
	for _, f := range block.Formats {
		data := make([]byte, rows*columns/f.Size()*f.Bytes())
		f.Random(data, 0.1, random)
		w, err := tensor.FromBytes(f.Type, data, rows, columns)
		if c.must(err); !slices.Equal(product(w, cpu), product(w, gpu)) {
			t.Errorf("%v: a streamed weight gives other bits than a resident one", f.Type)
		}
	}
	c.note("%d types on %v", len(block.Formats), cpu.Info().Features)
}
