package llm_test

import (
	"encoding/json"
	"errors"
	"maps"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/convert"
)

// logitTolerance is the largest difference from transformers in any logit, as a
// share of its row's standard deviation.
const logitTolerance = 0.02

// reference runs a command of testdata/reference.py.
func reference[T any](t *testing.T, args ...string) (result T) {
	t.Helper()
	if testing.Short() {
		t.Skip("runs transformers")
	}
	out := filepath.Join(t.TempDir(), "result.json")
	python := exec.CommandContext(t.Context(), testenv.Python(t), append([]string{"testdata/reference.py", out}, args...)...)
	python.Env = append(os.Environ(), "HF_HUB_OFFLINE=1")
	if output, err := python.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	if err := json.Unmarshal(must(os.ReadFile(out))(t), &result); err != nil {
		t.Fatal(err)
	}
	return result
}

func converted(t *testing.T, folder, typ string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "model.gguf")
	if err := convert.File(t.Context(), folder, path, &convert.Options{Type: typ}); err != nil {
		t.Fatal(err)
	}
	return path
}

// A decoding is what transformers makes of some tokens.
type decoding struct {
	Tokens       []llm.Token
	Logits       [][]byte  // of the last tokens, in F32
	Mean, Last   []float32 // of the final states
	Prompt, Text string    // a greedy continuation
}

func (d decoding) logitError(t *testing.T, m *llm.Model) float64 {
	var want [][]float32
	for _, row := range d.Logits {
		want = append(want, view.As[float32](row))
	}
	return worstError(t, must(m.Logits(t.Context(), d.Tokens, len(d.Tokens)-len(want)))(t), want)
}

func (d decoding) check(t *testing.T, m *llm.Model) {
	e := d.logitError(t, m)
	if t.Logf("logits up to position %d are off by %.2f%% of a standard deviation", len(d.Tokens)-1, 100*e); e > logitTolerance {
		t.Fail()
	}
	for pooling, want := range map[llm.Pooling][]float32{llm.PoolMean: d.Mean, llm.PoolDefault: d.Last} {
		got, _, err := m.EmbedTokens(t.Context(), [][]llm.Token{d.Tokens}, &llm.EmbedOptions{Pooling: pooling, Unnormalized: true})
		if e := worstError(t, must(got, err)(t), [][]float32{want}); e > logitTolerance {
			t.Errorf("the embedding with pooling %d is off by %.2g standard deviations", pooling, e)
		}
	}
}

func TestTinyModelsAgreeWithTransformers(t *testing.T) {
	folder := t.TempDir()
	models := reference[map[string]decoding](t, "tiny", folder)
	for _, name := range slices.Sorted(maps.Keys(models)) {
		t.Run(name, func(t *testing.T) {
			want, path := models[name], converted(t, filepath.Join(folder, name), "f32")
			options := &llm.Options{Context: len(want.Tokens)}
			f := must(gguf.Open(path))(t)
			defer f.Close()
			if name == "yarn-tuned" {
				f.Metadata.Set("llama.rope.scaling.yarn_beta_fast", float32(16))
				f.Metadata.Set("llama.rope.scaling.yarn_beta_slow", float32(2))
			}
			want.check(t, load(t, f, options))

			// The same check must notice a scaling scheme that is left out.
			switch name {
			case "llama3":
				f.Tensors = slices.DeleteFunc(slices.Clone(f.Tensors), func(t gguf.Tensor) bool { return t.Name == "rope_freqs.weight" })
			case "linear", "yarn":
				f.Metadata.Set("llama.rope.scaling.type", "none")
			case "yarn-tuned":
				f.Metadata.Set("llama.rope.scaling.yarn_beta_slow", float32(1))
			default:
				return
			}
			if e := want.logitError(t, load(t, reopen(t, f), options)); e < 2*logitTolerance {
				t.Errorf("with the wrong scaling, logits are off by only %.2g", e)
			}
		})
	}
}

func TestLongRoPEFollowsTransformersAcrossTheOriginalLength(t *testing.T) {
	folder := t.TempDir()
	want := reference[struct {
		Tokens   []llm.Token
		LogProbs [][]float32 // of each of the last tokens
	}](t, "longrope", folder)
	m, prompt := open(t, converted(t, folder, "f32"), nil), len(want.Tokens)-len(want.LogProbs)
	o := &llm.GenerateOptions{MaxTokens: len(want.LogProbs), IgnoreEnd: true, TopLogProbs: m.Info().Vocabulary}
	for range 2 { // the second time, the cache has pages of both kinds
		reply := must(llm.Collect(m.GenerateTokens(t.Context(), want.Tokens[:prompt], o)))(t)
		for i, p := range reply.LogProbs {
			got := make([]float32, len(p.Top))
			for _, other := range p.Top {
				got[other.Token] = other.Value
			}
			if e := worstError(t, [][]float32{got}, want.LogProbs[i:i+1]); p.Token != want.Tokens[prompt+i] || e > logitTolerance {
				t.Errorf("after %d tokens comes %d, and the logits are off by %.2g standard deviations", prompt+i, p.Token, e)
			}
		}
	}
	if s := m.Stats(); s.Preemptions != 2 {
		t.Errorf("each reply must be computed again once: %+v", s)
	}
}

func TestRealModelsAgreeWithTransformers(t *testing.T) {
	folders := []string{testenv.Model(t, "HuggingFaceTB/SmolLM2-135M-Instruct"), testenv.Model(t, "openai-community/gpt2")}
	models := reference[map[string]decoding](t, append([]string{"decoder"}, folders...)...)
	for _, folder := range folders {
		t.Run(filepath.Base(folder), func(t *testing.T) {
			want, m := models[folder], open(t, converted(t, folder, "f32"), &llm.Options{AllLogits: true})
			want.check(t, m)
			if got := must(llm.Collect(m.Generate(t.Context(), want.Prompt, &llm.GenerateOptions{MaxTokens: 32})))(t); got.Content != want.Text {
				t.Errorf("the greedy text is %q, want %q", got.Content, want.Text)
			}
		})
	}
}

func TestEncodersAgreeWithSentenceTransformers(t *testing.T) {
	embedder, reranker := testenv.Model(t, "sentence-transformers/all-MiniLM-L6-v2"), testenv.Model(t, "cross-encoder/ms-marco-MiniLM-L6-v2")
	want := reference[struct {
		Texts      []string // the last three have 20, 300 and 600 tokens
		Embeddings []struct {
			Name, Folder, Prompt string
			Context              int
			Vectors              [][]float32
		}
		Scores map[string][]float32 // by query, of all texts but the first, which is empty
	}](t, "encoder", embedder, reranker, testenv.Data(t, "text/war-and-peace-book1.txt"), t.TempDir())

	models := map[string]*llm.Model{}
	for _, c := range want.Embeddings {
		if models[c.Name] == nil {
			models[c.Name] = open(t, converted(t, c.Folder, "f32"), nil)
		}
		m := models[c.Name]
		got, _, err := m.Embed(t.Context(), want.Texts, &llm.EmbedOptions{Prompt: c.Prompt, Truncate: true})
		e := worstError(t, must(got, err)(t), c.Vectors)
		if t.Logf("%s, prompt %q: off by %.2g standard deviations", c.Name, c.Prompt, e); e > 1e-3 {
			t.Fail()
		}
		if _, _, err := m.Embed(t.Context(), want.Texts, nil); m.Info().Context != c.Context || !errors.Is(err, llm.ErrTooLong) {
			t.Errorf("%s: the context is %d, want %d, and a longer text gave %v", c.Name, m.Info().Context, c.Context, err)
		}
	}
	got, _, err := models["excluded"].Embed(t.Context(), []string{"a"}, &llm.EmbedOptions{Normalized: true})
	if v := must(got, err)(t)[0]; math.Abs(dot(v, v)-1) > 1e-5 {
		t.Errorf("a normalized vector has the squared length %v", dot(v, v))
	}

	m := open(t, converted(t, reranker, "f32"), nil)
	for query, wanted := range want.Scores {
		scores, _, err := m.Rerank(t.Context(), query, want.Texts[1:], &llm.RerankOptions{Truncate: true})
		var worst float64
		for i, score := range must(scores, err)(t) {
			worst = max(worst, math.Abs(float64(score-wanted[i])))
		}
		if t.Logf("scores are off by %.2g", worst); !(worst <= 1e-3) {
			t.Errorf("got %v, want %v", scores, wanted)
		}
	}
	if _, _, err := m.Embed(t.Context(), []string{"a"}, &llm.EmbedOptions{Pooling: llm.PoolMean}); !errors.Is(err, llm.ErrInvalid) {
		t.Errorf("a reranker's embedding gave %v", err)
	}
}
