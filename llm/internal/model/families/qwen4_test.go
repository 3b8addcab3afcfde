package families_test

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/modeltest"
	"github.com/heddle/heddle/tensor"
)

func TestQwen4WithJoinedMatrices(t *testing.T) {
	f := must(modeltest.Open("qwen4moe", "f32"))
	var edits []edit
	for joint, parts := range map[string][2]string{
		"attn_qkv_gate": {"attn_qkv", "attn_gate"}, "ssm_beta_alpha": {"ssm_beta", "ssm_alpha"},
		"hc_attn_down_inject": {"hc_attn_down", "hc_attn_inject"}, "hc_ffn_down_inject": {"hc_ffn_down", "hc_ffn_inject"},
	} {
		first, _ := f.Tensor("blk.2." + parts[0] + ".weight")
		second, _ := f.Tensor("blk.2." + parts[1] + ".weight")
		edits = append(edits, remove(first.Name), remove(second.Name), func(f *gguf.File) {
			f.Tensors = append(f.Tensors, gguf.Tensor{Name: "blk.2." + joint + ".weight", Source: derive.Join(0, []tensor.Source{first, second})})
		})
	}
	if !slices.EqualFunc(logits(t, edited(f, edits...), 64), logits(t, f, 64), slices.Equal) {
		t.Error("the logits differ")
	}
}

func TestATableWhoseFileChangesFailsTheCall(t *testing.T) {
	f := must(modeltest.Open("qwen4moe", "q8_0"))
	data := must(io.ReadAll(must(gguf.Image(f.Metadata, f.Tensors))))
	for want, change := range map[string]func(path string) error{
		"changed":   func(path string) error { return os.Chtimes(path, time.Time{}, time.Now().Add(time.Hour)) },
		"cut short": func(path string) error { return os.Truncate(path, 0) },
	} {
		path := filepath.Join(t.TempDir(), "model.gguf")
		must(0, os.WriteFile(path, data, 0o600))
		m := must(llm.Open(t.Context(), path, &llm.Options{Devices: cpus(t, 1), Context: 64, Parallel: 1}))
		generate := func(prompt ...llm.Token) error {
			_, err := llm.Collect(m.GenerateTokens(t.Context(), prompt, &llm.GenerateOptions{MaxTokens: 2}))
			return err
		}
		must(0, generate(1, 2))
		must(0, change(path))
		for _, length := range []int{1, 30} { // for one reader, and for several
			if err := generate(make([]llm.Token, length)...); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
		must(0, m.Close())
	}
}

func TestATableTakesNoMemory(t *testing.T) {
	f := must(gguf.OpenFS(modeltest.FS{}, "qwen4-35b-a3b:q4_k_m"))
	table, _ := f.Tensor("per_layer_token_embd.weight")
	var all int64
	for _, w := range f.Tensors {
		all += must(w.Type().Size(w.Shape()))
	}
	rest := all - must(table.Type().Size(table.Shape()))
	plan := must(llm.PlanFor(f, &llm.Options{Devices: cpus(t, 1), Context: 64, Parallel: 1, Batch: 8}))
	if got := plan.Memory[0].Weights; got < rest || got > rest+rest/10 {
		t.Errorf("the weights take %d bytes, and the file has %d beside the table, or %d in all", got, rest, all)
	}
}
