package bench_test

import (
	"flag"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/auto"
	"github.com/heddle/heddle/bench"
	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/convert"
)

var oracle = flag.Bool("oracle", false, "also check a real model's perplexity, against llama-perplexity's and when it is split")

const novel, realModel = "text/war-and-peace-book1.txt", "HuggingFaceTB/SmolLM2-135M-Instruct"

func perplexity(t *testing.T, path string, chunks int, options llm.Options) float64 {
	options.Parallel, options.AllLogits = 1, true
	m := must(llm.Open(t.Context(), path, &options))(t)
	defer m.Close()
	text := must(os.ReadFile(testenv.Data(t, novel)))(t)
	return must(bench.Perplexity(t.Context(), m, string(text), chunks, nil))(t)
}

func expectNear(t *testing.T, got, want, tolerance float64) {
	t.Helper()
	if t.Logf("%.4f against %.4f: %+.3f%%", got, want, 100*(got/want-1)); !(math.Abs(got/want-1) <= tolerance) {
		t.Fail()
	}
}

func TestStoriesHasItsKnownPerplexity(t *testing.T) {
	plain, quantized := testenv.Data(t, "models/stories260K.gguf"), testenv.Data(t, "models/stories260K-Q4_K_M.gguf")
	expectNear(t, perplexity(t, plain, 16, llm.Options{Context: 512}), 47.4959, 0.0005)
	expectNear(t, perplexity(t, quantized, 16, llm.Options{Context: 512}), 47.3862, 0.005)
	expectNear(t, perplexity(t, quantized, 1, llm.Options{Context: 512, Batch: 1}), perplexity(t, quantized, 1, llm.Options{Context: 512}), 0)
}

func TestSplittingKeepsThePerplexity(t *testing.T) {
	models := map[string]int{testenv.Data(t, "models/stories260K.gguf"): 2, testenv.Data(t, "models/stories260K-Q4_K_M.gguf"): 2}
	if *oracle {
		path := filepath.Join(t.TempDir(), "real.gguf")
		check(t, convert.File(t.Context(), testenv.Model(t, realModel), path, &convert.Options{Type: "q8_0"}))
		models[path] = 20 // sums in another order round activations differently, which takes thousands of tokens to average out
	}
	for path, chunks := range models {
		want := perplexity(t, path, chunks, llm.Options{Context: 512})
		for list, split := range map[string]llm.Split{
			"cpu,cpu":         {Shares: []float64{3, 1}},
			"cpu,cpu,cpu":     {Tensor: true},
			"cpu,cpu,cpu,cpu": {Tensor: true, Stages: 2},
		} {
			t.Run(filepath.Base(path)+"/"+list, func(t *testing.T) {
				devices := must(auto.OpenList(list, nil))(t)
				for _, d := range devices {
					closeLater(t, d)
				}
				expectNear(t, perplexity(t, path, chunks, llm.Options{Context: 512, Devices: devices, Split: split}), want, 0.002)
			})
		}
	}
}

// tool runs a program of llama.cpp, which may exit before it has written the end of its output.
func tool(t *testing.T, name string, args ...string) string {
	log := must(os.Create(filepath.Join(t.TempDir(), "log")))(t)
	defer log.Close()
	command := exec.CommandContext(t.Context(), testenv.Tool(t, name), args...)
	command.Stdout, command.Stderr = log, log
	err := command.Run()
	output := string(must(os.ReadFile(log.Name()))(t))
	if err != nil {
		t.Fatalf("%s: %v: %s", name, err, output)
	}
	return output
}

// oraclePerplexity asks for a chunk more than it needs, which the text must have, since the last lines may be lost.
func oraclePerplexity(t *testing.T, model, text string, context, chunks int) float64 {
	size := strconv.Itoa(context)
	output := tool(t, "llama-perplexity", "-m", model, "-f", text, "--no-warmup", "-c", size, "-b", size, "--chunks", strconv.Itoa(chunks+1))
	final := regexp.MustCompile(`\[` + strconv.Itoa(chunks) + `\]([0-9.]+),`).FindStringSubmatch(output)
	if final == nil {
		t.Fatal(output)
	}
	return must(strconv.ParseFloat(final[1], 64))(t)
}

func TestPerplexityAgreesWithLlamaCpp(t *testing.T) {
	if !*oracle {
		t.Skip("takes ten minutes; ask for it with -oracle")
	}
	const context, chunks = 512, 12
	original := filepath.Join(t.TempDir(), "original.gguf")
	check(t, convert.File(t.Context(), testenv.Model(t, realModel), original, nil))
	for _, name := range []string{"q8_0/heddle", "q8_0/llama-quantize", "q4_k_m/heddle", "q4_k_m/llama-quantize"} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "model.gguf")
			if mix, maker, _ := strings.Cut(name, "/"); maker == "heddle" {
				check(t, convert.File(t.Context(), original, path, &convert.Options{Type: mix}))
			} else {
				tool(t, maker, original, path, mix)
			}
			want := oraclePerplexity(t, path, testenv.Data(t, novel), context, chunks)
			expectNear(t, perplexity(t, path, chunks, llm.Options{Context: context}), want, 0.005)
			t.Run("amx-prefill", func(t *testing.T) {
				t.Setenv("HEDDLE_CPU", "amx-prefill")
				device := must(auto.Open("cpu", nil))(t)
				if closeLater(t, device); device.Info().Features[0] != "amx-prefill" {
					t.Skip("needs AMX")
				}
				expectNear(t, perplexity(t, path, chunks, llm.Options{Context: context, Devices: []backend.Device{device}}), want, 0.005)
			})
		})
	}
}
