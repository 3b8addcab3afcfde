package card

import (
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cuda"
	"github.com/heddle/heddle/bench"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// batches holds a size for each way in which products and attention are done.
var batches = []int{1, 8, 32, 512}

const chunkTokens = 512

func (c *check) load(file *gguf.File, device backend.Device, batch int) *llm.Model {
	c.Helper()
	m, err := llm.Load(c.Context(), file, &llm.Options{
		Devices: []backend.Device{device}, Context: chunkTokens, Parallel: 1, Batch: batch, AllLogits: true,
	})
	c.must(err)
	c.Cleanup(func() { m.Close() })
	return m
}

func (c *check) stories(variant string) *gguf.File {
	c.Helper()
	file, err := gguf.Open(testenv.Data(c, "models/stories260K"+variant+".gguf"))
	c.must(err)
	c.Cleanup(func() { file.Close() })
	return file
}

// edited returns a file whose tensors have been through edit.
func (c *check) edited(file *gguf.File, edit func(gguf.Tensor) tensor.Source) *gguf.File {
	c.Helper()
	tensors := slices.Clone(file.Tensors)
	for i, t := range tensors {
		tensors[i].Source = edit(t)
	}
	image, err := gguf.Image(file.Metadata, tensors)
	c.must(err)
	file, err = gguf.NewFile(image, image.Size())
	c.must(err)
	return file
}

func (c *check) halved(t gguf.Tensor) tensor.Source {
	if len(t.Shape()) < 2 {
		return t.Source
	}
	wide, err := tensor.Read(t)
	c.must(err)
	data := make([]byte, len(wide.Bytes())/2)
	c.must(quant.Quantize(tensor.F16, data, view.As[float32](wide.Bytes())))
	narrow, err := tensor.FromBytes(tensor.F16, data, t.Shape()...)
	c.must(err)
	return narrow
}

func TestStories(t *testing.T) {
	const want = ", there was a little girl named Lily. She loved to play outside in the park."
	c := beginParallel(t)
	device := c.gpu(cuda.Options{})
	for _, variant := range []string{"", "-Q4_K_M"} {
		m := c.load(c.stories(variant), device, chunkTokens)
		reply, err := llm.Collect(m.Generate(t.Context(), "Once upon a time", &llm.GenerateOptions{MaxTokens: 40}))
		c.must(err)
		if !strings.HasPrefix(reply.Content, want) {
			t.Errorf("stories260K%s continues %q", variant, reply.Content)
		}
	}
	c.note("F32 and Q4_K_M give the expected text")
}

func TestPerplexity(t *testing.T) {
	t.Parallel()
	for name, model := range map[string]struct {
		open      func(*check) *gguf.File
		tolerance float64
	}{
		"stories260K-F32":    {func(c *check) *gguf.File { return c.stories("") }, 0.003},
		"stories260K-F16":    {func(c *check) *gguf.File { return c.edited(c.stories(""), c.halved) }, 0.003},
		"stories260K-Q4_K_M": {func(c *check) *gguf.File { return c.stories("-Q4_K_M") }, 0.01},
		"llama-tiny-Q4_K_M":  {func(c *check) *gguf.File { return c.synthetic("llama-tiny:q4_k_m") }, 0.01},
	} {
		t.Run(name, func(t *testing.T) {
			c := beginParallel(t)
			text, err := os.ReadFile(testenv.Data(t, "text/war-and-peace-book1.txt"))
			c.must(err)
			file, gpu, chunks := model.open(c), c.gpu(cuda.Options{}), 4
			if testing.Short() {
				chunks = 1
			}
			measure := func(device backend.Device, batch int) float64 {
				perplexity, err := bench.Perplexity(t.Context(), c.load(file, device, batch), string(text), chunks, nil)
				c.must(err)
				return perplexity
			}
			want := measure(c.cpu(), chunkTokens)
			c.note("CPU %.4f", want)
			for _, batch := range batches {
				off := measure(gpu, batch)/want - 1
				if c.note("batch %d %+.3f%%", batch, 100*off); !(math.Abs(off) <= model.tolerance) {
					t.Errorf("at batch %d the perplexity is off by more than %v%%", batch, 100*model.tolerance)
				}
			}
		})
	}
}

// maxLogitError allows for activations that are rounded to 8 bits. On llama-1b that
// puts the CPU's own logits up to 0.11 from those of F32 arithmetic, and a card's
// may be as far off in another direction. A wrong weight gives more than 1.
const maxLogitError = 0.25

func TestLogits(t *testing.T) {
	c := beginParallel(t)
	file, gpu := c.synthetic(modelName("llama-1b")), c.gpu(cuda.Options{})
	reference := c.load(file, c.cpu(), chunkTokens)
	random, tokens := rand.New(rand.NewPCG(1, 2)), make([]llm.Token, chunkTokens)
	for i := range tokens {
		tokens[i] = llm.Token(random.IntN(reference.Info().Vocabulary))
	}
	want, err := reference.Logits(t.Context(), tokens, 0)
	c.must(err)
	worst := func(file *gguf.File, batch int) (worst float64) {
		got, err := c.load(file, gpu, batch).Logits(t.Context(), tokens, 0)
		c.must(err)
		for i := range want {
			worst = max(worst, relativeError(got[i], want[i]))
		}
		return worst
	}
	for _, batch := range batches {
		off := worst(file, batch)
		if c.note("batch %d %.4f", batch, off); !(off <= maxLogitError) {
			t.Errorf("at batch %d a token's logits are off by more than %v", batch, maxLogitError)
		}
	}
	off := worst(c.edited(file, c.swapNibbles), chunkTokens)
	if c.note("one tensor's nibbles swapped %.4f (worst token's relative error)", off); off <= maxLogitError {
		t.Error("the check misses a swap of nibbles")
	}
}

// swapNibbles plants in one Q4_K tensor the error that a kernel would make if it
// took the halves of each byte of codes in the wrong order.
func (c *check) swapNibbles(t gguf.Tensor) tensor.Source {
	if t.Name != "blk.1.ffn_up.weight" {
		return t.Source
	}
	planted, err := tensor.Read(t)
	c.must(err)
	const scaleBytes = 16
	for block := range slices.Chunk(planted.Bytes(), tensor.Q4_K.BlockBytes()) {
		for i := scaleBytes; i < len(block); i++ {
			block[i] = block[i]<<4 | block[i]>>4
		}
	}
	return planted
}

// relativeError returns ‖got − want‖ / ‖want‖.
func relativeError(got, want []float32) float64 {
	var difference, size float64
	for i, w := range want {
		d := float64(got[i] - w)
		difference, size = difference+d*d, size+float64(w)*float64(w)
	}
	return math.Sqrt(difference / size)
}
