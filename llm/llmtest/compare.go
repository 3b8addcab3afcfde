package llmtest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/modeltest"
)

// Models lists the tiny models: one or more of each family that generates text.
func Models() []string { return modeltest.Decoders() }

// Synthetic returns the files that package bench/synthetic describes.
func Synthetic() fs.FS { return modeltest.FS{} }

// A Workload is some seeded texts of about the same length, which run at once. The
// first two thirds of each are a prompt, of 48 tokens or more so that it leaves a
// checkpoint. A second request resumes from it, and generates the rest.
type Workload struct{ Texts, Length int }

// Run loads a model, and returns its prediction after every token of every text.
func (w Workload) Run(ctx context.Context, f *gguf.File, options llm.Options) ([][]float32, error) {
	options.Context, options.AllLogits = modeltest.Context/2, true
	m, err := llm.Load(ctx, f, &options)
	if err != nil {
		return nil, err
	}
	rows, failures := make([][][]float32, w.Texts), make([]error, w.Texts)
	var callers sync.WaitGroup
	for i := range w.Texts {
		var text []llm.Token
		for _, token := range rand.New(rand.NewPCG(uint64(i), 0)).Perm(modeltest.Vocabulary)[:w.Length-i] {
			text = append(text, llm.Token(token))
		}
		callers.Go(func() { rows[i], failures[i] = predict(ctx, m, text[:len(text)*2/3], text[len(text)*2/3:]) })
	}
	callers.Wait()
	if options.Parallel != 1 && m.Stats().ReusedTokens == 0 {
		failures = append(failures, errors.New("no request resumed from an earlier one"))
	}
	return slices.Concat(rows...), errors.Join(append(failures, m.Close())...)
}

// predict gives logits for the prompt, and log-probabilities for the rest, in
// which no token comes twice.
func predict(ctx context.Context, m *llm.Model, prompt, rest []llm.Token) ([][]float32, error) {
	rows, err := m.Logits(ctx, prompt, 0)
	if err != nil {
		return nil, err
	}
	// Falling biases dictate the order, and the penalty retires each token once it is out.
	const step = 100
	options := &llm.GenerateOptions{
		MaxTokens: len(rest), IgnoreEnd: true, TopLogProbs: modeltest.Vocabulary,
		LogitBias: map[llm.Token]float32{}, PresencePenalty: step * modeltest.Vocabulary,
	}
	for i, token := range rest {
		options.LogitBias[token] = float32(step * (len(rest) - i))
	}
	reply, err := llm.Collect(m.GenerateTokens(ctx, prompt, options))
	if err != nil {
		return nil, err
	}
	for i, p := range reply.LogProbs {
		if p.Token != rest[i] {
			return nil, fmt.Errorf("token %d was generated in the place of %d", p.Token, rest[i])
		}
		row := make([]float32, modeltest.Vocabulary)
		for _, other := range p.Top {
			row[other.Token] = other.Value
		}
		rows = append(rows, row)
	}
	return rows, nil
}

// Compare runs one of [Models] in a mix of types, such as "q4_k_m", with the given options.
// It runs the same weights as F32 on the CPU, and returns their [Distance].
func (w Workload) Compare(ctx context.Context, name, mixName string, options llm.Options) (float64, error) {
	f, err := modeltest.Open(name, mixName)
	if err != nil {
		return 0, err
	}
	got, err := w.Run(ctx, f, options)
	if err != nil {
		return 0, err
	}
	if f, err = widened(f); err != nil {
		return 0, err
	}
	want, err := w.Run(ctx, f, llm.Options{Parallel: 1})
	if err != nil {
		return 0, fmt.Errorf("on the CPU: %w", err)
	}
	return Distance(f, got, want), nil
}

// widened returns the same weights as F32.
func widened(f *gguf.File) (*gguf.File, error) {
	tensors := slices.Clone(f.Tensors)
	for i, t := range tensors {
		tensors[i].Source = derive.Widen(t.Source)
	}
	image, err := gguf.Image(f.Metadata, tensors)
	if err != nil {
		return nil, err
	}
	return gguf.NewFile(image, image.Size())
}

// Distance sums up the [Errors] of a model's logits. It is the worst row's, but with
// experts the one that a fifth of the rows exceed: where two experts score alike,
// rounding decides between them, and that token's logits change.
func Distance(f *gguf.File, got, want [][]float32) float64 {
	rows := slices.Sorted(slices.Values(Errors(got, want)))
	worst := rows[len(rows)-1]
	routes := func(t gguf.Tensor) bool { return strings.HasSuffix(t.Name, ".ffn_gate_inp.weight") }
	if slices.ContainsFunc(f.Tensors, routes) && !math.IsInf(worst, 0) {
		return rows[len(rows)*4/5]
	}
	return worst
}

// Errors returns the largest difference in each row of logits, as a share of that
// row's standard deviation in want. NaN counts as infinite.
func Errors(got, want [][]float32) []float64 {
	rows := make([]float64, len(want))
	for i, row := range want {
		var mean, square float64
		for k, logit := range row {
			x := float64(logit)
			mean, square = mean+x/float64(len(row)), square+x*x/float64(len(row))
			rows[i] = max(rows[i], math.Abs(x-float64(got[i][k])))
		}
		if rows[i] /= math.Sqrt(square - mean*mean); math.IsNaN(rows[i]) {
			rows[i] = math.Inf(1)
		}
	}
	return rows
}

// GPUTolerance bounds [Workload.Compare] on an NVIDIA card, whose products round
// their operands to 11 bits. That gives 0.01 to 0.03.
const GPUTolerance = 0.04
