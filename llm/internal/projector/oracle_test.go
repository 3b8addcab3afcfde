package projector_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"flag"
	"image"
	"image/png"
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
	"github.com/heddle/heddle/llm/internal/modeltest"
	"github.com/heddle/heddle/llm/internal/projector"
	"github.com/heddle/heddle/llm/llmtest"
	"github.com/heddle/heddle/tensor"
)

var (
	llamaCppSources = flag.String("llama.cpp", "", "a checkout of llama.cpp, whose converter is then tried on each checkpoint too")
	keptReferences  = flag.String("references", "", "a folder in which what transformers makes is kept from run to run")
)

// The tolerances are in standard deviations of a row. One level of one pixel is over the
// first, and the second allows for the F16 cache.
const rowTolerance, logitTolerance = 2e-4, 0.02

func run(t *testing.T, program string, args ...string) []byte {
	t.Helper()
	command := exec.CommandContext(t.Context(), program, slices.DeleteFunc(args, func(arg string) bool { return arg == "" })...)
	var log bytes.Buffer
	command.Env, command.Stderr = append(os.Environ(), "HF_HUB_OFFLINE=1"), &log
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", program, err, log.Bytes()[max(log.Len()-3000, 0):])
	}
	return output
}

func converted(t *testing.T, folder, typ string) string {
	path := filepath.Join(t.TempDir(), "model.gguf")
	must(0, convert.File(t.Context(), folder, path, &convert.Options{Type: typ}))
	return path
}

// A reference is what transformers makes of a chat.
type reference struct {
	IDs          []llm.Token // with -1 for an image's
	Rows, Logits []byte      // of the images, and of each greedy step
}

// One image must shrink for every model, and the other grow for most.
var wide, tall image.Image = modeltest.Picture(523, 301, 1), modeltest.Picture(37, 90, 2)

func conversation(first, second image.Image) []llm.Message {
	return []llm.Message{
		{Role: llm.RoleUser, Content: "\nWhat is it?", Images: []image.Image{first}},
		{Role: llm.RoleAssistant, Content: "Stripes."},
		{Role: llm.RoleUser, Content: "And this: ?", Images: []image.Image{second}, ImageOffsets: []int{10}},
	}
}

func TestProjectorsAgreeWithTransformers(t *testing.T) {
	if testing.Short() {
		t.Skip("imports PyTorch")
	}
	root := filepath.Join(cmp.Or(*keptReferences, t.TempDir()), "tiny")
	if _, err := os.Stat(root); err != nil {
		must(0, os.MkdirAll(root, 0o777))
		for name, m := range map[string]image.Image{"wide.png": wide, "tall.png": tall} {
			var file bytes.Buffer
			must(0, cmp.Or(png.Encode(&file, m), os.WriteFile(filepath.Join(root, name), file.Bytes(), 0o666)))
		}
		run(t, testenv.Python(t), "testdata/tiny.py", root, testenv.Data(t, "templates"), *llamaCppSources)
	}
	for _, name := range []string{"smolvlm", "qwen3vl", "qwen3vlmoe", "qwen35", "qwen4", "gemma3", "gemma4", "gemma4-e2b", "gemma4-unified"} {
		t.Run(name, func(t *testing.T) {
			var want reference
			folder := filepath.Join(root, name)
			must(0, json.Unmarshal(must(os.ReadFile(filepath.Join(folder, "expected.json"))), &want))
			path := converted(t, folder, "f32")
			ours := must(gguf.Open(projector.FileOf(path)))
			defer ours.Close()

			p := load(t, ours)
			var rows [][]float32
			for _, m := range []image.Image{wide, tall} {
				for row := range slices.Chunk(embed(t, p, m), p.Images.Width) {
					rows = append(rows, row[:64]) // the logits show the rest
				}
			}
			wantRows := slices.Collect(slices.Chunk(view.As[float32](want.Rows), 64))
			if len(rows) != len(wantRows) {
				t.Fatalf("got %d embeddings, want %d", len(rows), len(wantRows))
			}
			off := slices.Max(llmtest.Errors(rows, wantRows))
			if t.Logf("embeddings are off by %.4f%% of a deviation", 100*off); off > rowTolerance {
				t.Error("the embeddings disagree")
			}

			want.check(t, "our conversion", path, llm.Options{})
			want.check(t, "in small steps", path, llm.Options{Batch: p.Images.Whole + 5, Parallel: 1})
			if *llamaCppSources != "" && name != "qwen4" { // which is newer than that llama.cpp
				theirs := filepath.Join(folder, "theirs.gguf")
				checkSameTensors(t, ours, theirs)
				// Their files do not record these.
				tokens := map[string]int{"qwen": 96, "gemma4": 70}
				want.check(t, "llama.cpp's conversion", path, llm.Options{Projector: theirs, ImageTokens: cmp.Or(tokens[name[:4]], tokens[name[:6]])})
			}
		})
	}
}

func (want reference) check(t *testing.T, what, path string, o llm.Options) {
	o.Threads = 1
	m := must(llm.Open(t.Context(), path, &o))
	defer m.Close()
	ids := must(m.TokenizeChat(t.Context(), conversation(wide, tall), nil))
	if !slices.EqualFunc(ids, want.IDs, func(got, want llm.Token) bool { return got == want || want < 0 }) {
		t.Fatalf("%s: got the ids\n%v, want\n%v", what, ids, want.IDs)
	}
	off := want.logitError(t, m, conversation(wide, tall))
	if t.Logf("%s: logits are off by %.2f%% of a deviation", what, 100*off); off > logitTolerance {
		t.Errorf("%s disagrees", what)
	}
	if want.logitError(t, m, conversation(modeltest.Picture(523, 301, 3), tall)) <= logitTolerance {
		t.Errorf("%s: another first image went unnoticed", what)
	}
}

// logitError compares the log-probabilities of the likeliest tokens at each step.
func (want reference) logitError(t *testing.T, m *llm.Model, messages []llm.Message) (worst float64) {
	steps := slices.Collect(slices.Chunk(view.As[float32](want.Logits), m.Info().Vocabulary))
	reply := must(llm.Collect(m.Chat(t.Context(), messages, &llm.GenerateOptions{MaxTokens: len(steps), IgnoreEnd: true, TopLogProbs: 20})))
	for i, logits := range steps {
		sum := 0.0
		for _, logit := range logits {
			sum += math.Exp(float64(logit))
		}
		got := slices.Clone(logits)
		for _, top := range reply.LogProbs[i].Top {
			got[top.Token] = top.Value + float32(math.Log(sum))
		}
		worst = max(worst, llmtest.Errors([][]float32{got}, [][]float32{logits})[0])
	}
	return worst
}

func checkSameTensors(t *testing.T, ours *gguf.File, path string) {
	theirs := must(gguf.Open(path))
	defer theirs.Close()
	for _, want := range theirs.Tensors {
		got, ok := ours.Tensor(want.Name)
		// They round Gemma 3's last matrix to F16.
		if !ok || !slices.Equal(got.Shape(), want.Shape()) || got.Type() == want.Type() && !bytes.Equal(must(tensor.Read(got)).Bytes(), must(tensor.Read(want)).Bytes()) {
			t.Errorf("tensor %q differs from llama.cpp's", want.Name)
		}
	}
}
