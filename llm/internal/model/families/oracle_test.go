package families_test

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"flag"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/heddle/heddle/bench"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/convert"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/families"
	"github.com/heddle/heddle/llm/llmtest"
	"github.com/heddle/heddle/tensor"
)

var (
	llamaCppSources = flag.String("llama.cpp", "", "a checkout of llama.cpp, whose converter is then tried on each checkpoint too")
	keptCheckpoints = flag.String("checkpoints", "", "a folder in which the tiny checkpoints are kept from run to run")
)

const (
	// The prompt has about 130 tokens, and a chunk for perplexity 256. Windows have 24.
	prompt = "Well, Prince, so Genoa and Lucca are now just family estates of the Buonapartes: 12345 Größe! But I warn you, " +
		"if you don't tell me that this means war, if you still try to defend the infamies and horrors perpetrated by that " +
		"Antichrist I will have nothing more to do with you."
	chunkTokens, chunks = 256, 3

	logitTolerance = 0.02 // in standard deviations of a row
)

func run(t *testing.T, program string, args ...string) {
	t.Helper()
	command := exec.CommandContext(t.Context(), program, args...)
	command.Env = append(os.Environ(), "HF_HUB_OFFLINE=1")
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", program, err, output[max(len(output)-3000, 0):])
	}
}

func converted(t *testing.T, source string) string {
	path := filepath.Join(t.TempDir(), "model.gguf")
	must(0, convert.File(t.Context(), source, path, &convert.Options{Type: "f32"}))
	return path
}

func open(t *testing.T, path string) *gguf.File {
	f := must(gguf.Open(path))
	t.Cleanup(func() { f.Close() })
	return f
}

// A trial holds what the two oracles make of one checkpoint.
type trial struct {
	*testing.T
	IDs    []llm.Token // of the prompt
	Logits []byte      // by transformers

	text         string
	perplexities []float64 // of the text up to the end of each chunk, by llama.cpp
}

// askLlamaCpp reads the predictions that llama-perplexity saves, and not what it
// prints: it may exit before its logging thread has written the last lines.
func (t *trial) askLlamaCpp(path string) {
	file, saved := filepath.Join(t.TempDir(), "text"), filepath.Join(t.TempDir(), "predictions")
	must(0, os.WriteFile(file, []byte(t.text), 0o600))
	size := strconv.Itoa(chunkTokens)
	run(t.T, testenv.Tool(t, "llama-perplexity"), "-m", path, "-f", file, "-c", size, "-b", size, "--chunks", strconv.Itoa(chunks),
		"-t", "1", "-fa", "off", "-ctk", "f32", "-ctv", "f32", "--no-warmup", "--no-escape", "-fit", "off", "--save-all-logits", saved)

	data := bytes.NewReader(must(os.ReadFile(saved)))
	read := func(v any) { must(0, binary.Read(data, binary.LittleEndian, v)) }
	var header struct {
		Magic                       [8]byte
		Context, Vocabulary, Chunks int32
		Tokens                      [chunks][chunkTokens]int32
	}
	if read(&header); header.Context != chunkTokens || header.Chunks != chunks {
		t.Fatalf("llama-perplexity saved %d chunks of %d", header.Chunks, header.Context)
	}
	// A prediction is a step and a floor, then each token's log-probability in steps.
	var scale struct{ Step, Floor float32 }
	var sum, count float64
	steps := make([]uint16, (header.Vocabulary+1)&^1)
	t.perplexities = nil
	for _, chunk := range header.Tokens {
		for _, token := range chunk[chunkTokens/2+1:] {
			read(&scale)
			read(steps)
			sum, count = sum+float64(scale.Floor+scale.Step*float32(steps[token])), count+1
		}
		t.perplexities = append(t.perplexities, math.Exp(-sum/count))
	}
}

func (t *trial) logitError(f *gguf.File) float64 {
	m := load(t, f, llm.Options{Context: chunkTokens})
	if got := m.Tokenize(prompt, nil); !slices.Equal(got, t.IDs) {
		t.Errorf("got the ids\n%v, want\n%v", got, t.IDs)
	}
	got := must(m.Logits(t.Context(), t.IDs, 0))
	return slices.Max(llmtest.Errors(got, slices.Collect(slices.Chunk(view.As[float32](t.Logits), len(got[0])))))
}

// perplexityError is the worst after any chunk, since a random model's errors tend to cancel.
func (t *trial) perplexityError(f *gguf.File) (worst float64) {
	// llama.cpp disregards the windows of Mistral and Phi-3.
	if name := architecture(f); name == "llama" || name == "phi3" {
		f = edited(f, set("attention.sliding_window", uint32(0)))
	} else if name == "deepseek2" { // and this family's ramp of YaRN
		f = edited(f, set("rope.scaling.yarn_beta_fast", float32(32)))
	}
	must(bench.Perplexity(t.Context(), load(t, f, llm.Options{Context: chunkTokens}), t.text, chunks, func(done, _ int, got float64) {
		worst = max(worst, math.Abs(got/t.perplexities[done-1]-1))
	}))
	return worst
}

// agrees reports whether a file passes the comparison with each oracle. Transformers stands in
// for a llama.cpp that was not asked.
func (t *trial) agrees(what string, f *gguf.File) (transformers, llamaCpp bool) {
	tolerance := 0.003
	if _, ok := f.Metadata.Lookup(architecture(f) + ".expert_count"); ok {
		tolerance = 0.005
	}
	logits := t.logitError(f)
	if t.perplexities == nil {
		t.Logf("%s: logits are off by %.2f%% of a deviation", what, 100*logits)
		return logits <= logitTolerance, logits <= logitTolerance
	}
	perplexity := t.perplexityError(f)
	t.Logf("%s: logits are off by %.2f%% of a deviation, and perplexity by %.3f%%", what, 100*logits, 100*perplexity)
	return logits <= logitTolerance, perplexity <= tolerance
}

func (t *trial) check(what string, f *gguf.File) {
	if transformers, llamaCpp := t.agrees(what, f); !transformers || !llamaCpp {
		t.Errorf("%s disagrees", what)
	}
}

func (t *trial) checkFails(what string, f *gguf.File) {
	if transformers, llamaCpp := t.agrees(what, f); transformers || llamaCpp {
		t.Errorf("%s went unnoticed", what)
	}
}

// ownFaults break what only that checkpoint has.
var ownFaults = map[string]map[string]edit{
	"gemma2": {
		"no cap on the scores": set("attn_logit_softcapping", float32(1e6)),
		"no cap on the logits": set("final_logit_softcapping", float32(1e6)),
		"no sliding window":    set("attention.sliding_window", uint32(chunkTokens)),
	},
	"gemma3":    {"a linear scale on no layer": set("rope.scaling.factor", float32(1))},
	"lfm2":      {"a convolution with equal taps": fill("blk.1.shortconv.conv.weight", 0.1)},
	"lfm2moe":   {"a router without its bias": remove("blk.2.exp_probs_b.bias")},
	"qwen3next": {"one decay for all heads": fill("blk.0.ssm_a", -1)},

	"deepseek-v2": {"no YaRN in the scores": set("rope.scaling.yarn_log_multiplier", float32(0))},
	"deepseek-v3": {
		"experts from any group":    set("expert_group_count", uint32(1)),
		"a latent without its norm": fill("blk.0.attn_kv_a_norm.weight", 1),
	},
	"glm-flash":          {"unscaled shares": set("expert_weights_scale", float32(1))},
	"granite-hybrid":     {"one decay for all heads": fill("blk.0.ssm_a", -1), "RoPE in the hybrid": set("rope.scaling.finetuned", true)},
	"granite-hybrid-moe": {"an unscaled residual": set("residual_scale", float32(1))},
	"nemotron-h":         {"a convolution without its bias": remove("blk.0.ssm_conv1d.bias"), "no skip past the state": fill("blk.0.ssm_d", 0)},
	"nemotron-h-moe":     {"a router without its bias": remove("blk.1.exp_probs_b.bias")},
	"qwen4": {
		"attention to every token":            set("attention.indexer.top_k", uint32(chunkTokens)),
		"one group too few":                   set("attention.indexer.top_k", uint32(28)),
		"an index without its norm's weights": fill("blk.3.indexer.k_norm.weight", 1),
		"equal shares for all streams":        fill("blk.2.hc_ffn_inject.weight", 0),
		"the other gate":                      set("ssm.output_gate", "sigmoid"),
	},
	"qwen4moe": {
		"the last token that ends a text": set("ple.eos_token_id", uint32(2)),
		"another hash":                    set("ple.layer_multipliers", []uint64{3, 5, 7}),
		"no convolution of n-grams":       fill("blk.1.ple_conv1d.weight", 0),
	},
}

func TestFamiliesAgreeWithTransformersAndLlamaCpp(t *testing.T) {
	if testing.Short() {
		t.Skip("imports PyTorch")
	}
	testenv.Tool(t, "llama-perplexity")
	root, book := cmp.Or(*keptCheckpoints, t.TempDir()), testenv.Data(t, "text/war-and-peace-book1.txt")
	if made, _ := os.ReadDir(root); len(made) == 0 {
		args := []string{"../../../convert/testdata/families.py", root, book, prompt, *llamaCppSources}
		run(t, testenv.Python(t), slices.DeleteFunc(args, func(arg string) bool { return arg == "" })...)
	}
	checkpoints := must(os.ReadDir(root))
	if len(checkpoints) != 34 {
		t.Fatalf("got %d checkpoints", len(checkpoints))
	}
	text := strings.Join(strings.Fields(string(must(os.ReadFile(book))))[:800], " ")
	for _, entry := range checkpoints {
		t.Run(entry.Name(), func(test *testing.T) {
			t, folder := &trial{T: test, text: text}, filepath.Join(root, entry.Name())
			must(0, json.Unmarshal(must(os.ReadFile(filepath.Join(folder, "expected.json"))), t))
			path := converted(test, folder)
			if entry.Name() == "gpt-oss-mxfp4" {
				if experts, _ := open(test, path).Tensor("blk.0.ffn_up_exps.weight"); experts.Type() != tensor.MXFP4 {
					t.Errorf("the experts became %v", experts.Type())
				}
				path = converted(test, path) // so that no activation is rounded
			}
			ours := open(test, path)
			isQwen4, norm := architecture(ours) == "qwen4exp", "blk.0.attn_norm.weight"
			if isQwen4 { // which is newer than that llama.cpp
				norm = "blk.0.hc_attn_norm.weight"
			} else {
				t.askLlamaCpp(path)
			}
			t.check("our conversion", ours)
			t.checkResaved(folder, path)
			if strings.HasPrefix(entry.Name(), "qwen35") || entry.Name() == "qwen4moe" {
				t.checkMTP(ours, must(os.ReadFile(filepath.Join(folder, "drafts.f32"))))
			}

			if name := architecture(ours); name != "granitehybrid" && !strings.HasPrefix(name, "nemotron_h") { // which have none
				swapRoPE(ours)
				t.checkFails("the wrong RoPE style", ours)
				swapRoPE(ours)
			}
			t.checkFails("a norm without its weights", edited(ours, fill(norm, 1)))
			for what, fault := range ownFaults[entry.Name()] {
				t.checkFails(what, edited(ours, fault))
			}

			if *llamaCppSources != "" && !isQwen4 {
				theirs := converted(test, filepath.Join(folder, "theirs.gguf"))
				t.askLlamaCpp(theirs)
				f := open(test, theirs)
				if entry.Name() == "mistral-window" { // which their converter leaves out
					f = edited(f, set("attention.sliding_window", uint32(24)))
				}
				t.check("llama.cpp's conversion", f)
			}
		})
	}
}

// swapRoPE gives a file's family the wrong style of RoPE, or the right one again.
func swapRoPE(f *gguf.File) {
	family := families.Named[architecture(f)]
	family.RoPE = model.Interleaved + model.Halves - family.RoPE
}

// checkResaved converts the checkpoint again, with its settings in transformers' newest form.
func (t *trial) checkResaved(folder, want string) {
	resaved := t.TempDir()
	must(0, os.CopyFS(resaved, os.DirFS(folder)))
	must(0, os.Rename(filepath.Join(resaved, "resaved.json"), filepath.Join(resaved, "config.json")))
	if got := converted(t.T, converted(t.T, resaved)); !slices.Equal(must(os.ReadFile(got)), must(os.ReadFile(want))) {
		t.Error("with the config.json that transformers saves, the conversion differs")
	}
}
