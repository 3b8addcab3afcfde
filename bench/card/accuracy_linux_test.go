package card

import (
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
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

type editor func(gguf.Tensor) (tensor.Source, error)

// edited returns a file whose tensors have been through edit.
func (c *check) edited(file *gguf.File, edit editor) *gguf.File {
	c.Helper()
	tensors := slices.Clone(file.Tensors)
	failures := make([]error, len(tensors))
	var editors sync.WaitGroup
	for i, t := range tensors {
		editors.Go(func() { tensors[i].Source, failures[i] = edit(t) })
	}
	editors.Wait()
	c.must(failures...)
	image, err := gguf.Image(file.Metadata, tensors)
	c.must(err)
	file, err = gguf.NewFile(image, image.Size())
	c.must(err)
	return file
}

func halved(t gguf.Tensor) (tensor.Source, error) {
	if len(t.Shape()) < 2 {
		return t.Source, nil
	}
	wide, err := tensor.Read(t)
	if err != nil {
		return nil, err
	}
	data := make([]byte, len(wide.Bytes())/2)
	if err := quant.Quantize(tensor.F16, data, view.As[float32](wide.Bytes())); err != nil {
		return nil, err
	}
	return tensor.FromBytes(tensor.F16, data, t.Shape()...)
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
		"stories260K-F16":    {func(c *check) *gguf.File { return c.edited(c.stories(""), halved) }, 0.003},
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

// maxLogitError allows for the CPU's activations, which are rounded to 8 bits. On
// llama-1b that puts its logits about 0.07 from those of F32 arithmetic. A wrong
// weight gives more than 1.
const maxLogitError = 0.1

// maxRoundingError is for the card against F32 arithmetic on the same weights. Its
// products round their operands to 11 bits, and so are at least 8 times as near.
const maxRoundingError = 0.02

func TestLogits(t *testing.T) {
	t.Parallel()
	t.Run("CPU", func(t *testing.T) {
		beginParallel(t).compareLogits(func(t gguf.Tensor) (tensor.Source, error) { return t.Source, nil }, maxLogitError)
	})
	t.Run("F32", func(t *testing.T) {
		beginParallel(t).compareLogits(dequantized, maxRoundingError)
	})
}

// compareLogits holds each token's logits against those of the CPU, whose
// weights have been through edit.
func (c *check) compareLogits(edit editor, bound float64) {
	file, gpu := c.synthetic(modelName("llama-1b")), c.gpu(cuda.Options{})
	reference := c.load(c.edited(file, edit), c.cpu(), chunkTokens)
	tokens := randomTokens(reference, chunkTokens)
	want, err := reference.Logits(c.Context(), tokens, 0)
	c.must(err)
	worst := func(file *gguf.File, batch int) float64 {
		got, err := c.load(file, gpu, batch).Logits(c.Context(), tokens, 0)
		c.must(err)
		return worstError(got, want)
	}
	for _, batch := range batches {
		off := worst(file, batch)
		if c.note("batch %d %.4f", batch, off); !(off <= bound) {
			c.Errorf("at batch %d a token's logits are off by more than %v", batch, bound)
		}
	}
	off := worst(c.edited(file, swapNibbles), chunkTokens)
	if c.note("one tensor's nibbles swapped %.4f (worst token's relative error)", off); off <= bound {
		c.Error("the check misses a swap of nibbles")
	}
}

// TestPromptsAgreeWithSteps holds gemm to matvec, which shares only the unpacking with it. Races between the
// copy engine and a wave need a whole model's long and busy loops, and the sanitizers do not see them.
func TestPromptsAgreeWithSteps(t *testing.T) {
	const compared = 32
	t.Parallel()
	for _, mix := range []string{"f16", "bf16", "q8_0", "q5_k_m", "q4_k_m", "q4_0", "iq4_xs", "q2_k"} {
		t.Run(mix, func(t *testing.T) {
			c := begin(t)
			file, gpu := c.synthetic(shapeName("llama-1b")+":"+mix), c.gpu(cuda.Options{})
			logits := func(batch int) [][]float32 { return c.logits(file, gpu, batch, chunkTokens, chunkTokens-compared) }
			want := logits(4)
			for _, batch := range []int{32, 64, chunkTokens} {
				got := logits(batch)
				off, again := worstError(got, want), worstError(logits(batch), got)
				if c.note("batch %d %.4f", batch, off); !(off <= maxRoundingError) || again != 0 {
					t.Errorf("at batch %d the logits are off by %.4f, and two runs differ by %g", batch, off, again)
				}
			}
		})
	}
}

// logits returns those of randomTokens from the first row on, and frees the model.
func (c *check) logits(file *gguf.File, device backend.Device, batch, tokens, first int) [][]float32 {
	m := c.load(file, device, batch)
	defer m.Close()
	logits, err := m.Logits(c.Context(), randomTokens(m, tokens), first)
	c.must(err)
	return logits
}

func randomTokens(m *llm.Model, count int) []llm.Token {
	random, tokens := rand.New(rand.NewPCG(1, 2)), make([]llm.Token, count)
	for i := range tokens {
		tokens[i] = llm.Token(random.IntN(m.Info().Vocabulary))
	}
	return tokens
}

// worstError returns the greatest relativeError of any token's logits.
func worstError(got, want [][]float32) (worst float64) {
	for i := range want {
		worst = max(worst, relativeError(got[i], want[i]))
	}
	return worst
}

func dequantized(t gguf.Tensor) (tensor.Source, error) {
	blocks, err := tensor.Read(t)
	if err != nil {
		return nil, err
	}
	data := make([]float32, t.Shape().Elements())
	if err := quant.Dequantize(t.Type(), data, blocks.Bytes()); err != nil {
		return nil, err
	}
	return tensor.New(data, t.Shape()...)
}

// swapNibbles plants in one Q4_K tensor the error that a kernel would make if it
// took the halves of each byte of codes in the wrong order.
func swapNibbles(t gguf.Tensor) (tensor.Source, error) {
	if t.Name != "blk.1.ffn_up.weight" {
		return t.Source, nil
	}
	planted, err := tensor.Read(t)
	if err != nil {
		return nil, err
	}
	const scaleBytes = 16
	for block := range slices.Chunk(planted.Bytes(), tensor.Q4_K.BlockBytes()) {
		for i := scaleBytes; i < len(block); i++ {
			block[i] = block[i]<<4 | block[i]>>4
		}
	}
	return planted, nil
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
