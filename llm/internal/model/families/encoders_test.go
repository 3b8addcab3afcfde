package families_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/llm"
)

var publishedEncoders = flag.Bool("encoders", false, "compare the published encoders in $HEDDLE_TEST_MODELS with transformers")

// A recording is what testdata/encoders.py saves of a checkpoint. It has one kind of result.
type recording struct {
	Folder, Query string
	Texts         []string
	Tokens        [][]llm.Token
	Spans         [][]llm.Span

	Vectors        [][]float32
	Classes, Pairs [][]llm.Class
	Entities       map[string][][]llm.Entity // by strategy
	Scores         map[string][]float32      // by instruction
}

// eachRecording runs the script, unless its results were kept, and tests each of them.
func eachRecording(t *testing.T, count int, test func(t *testing.T, stem string, r *recording), args ...string) {
	root := t.TempDir()
	if *keptCheckpoints != "" {
		root = *keptCheckpoints + "-" + args[0]
		must(0, os.MkdirAll(root, 0o777))
	}
	if made, _ := os.ReadDir(root); len(made) == 0 {
		args = slices.Concat([]string{"testdata/encoders.py", root, testenv.Data(t, "text/war-and-peace-book1.txt")}, args)
		run(t, testenv.Python(t), slices.DeleteFunc(args, func(arg string) bool { return arg == "" })...)
	}
	files := must(filepath.Glob(filepath.Join(root, "*.json")))
	if len(files) != count {
		t.Fatalf("got %d recordings", len(files))
	}
	for _, file := range files {
		stem, r := strings.TrimSuffix(file, ".json"), new(recording)
		must(0, json.Unmarshal(must(os.ReadFile(file)), r))
		t.Run(filepath.Base(stem), func(t *testing.T) { test(t, stem, r) })
	}
}

func openPath(t *testing.T, path string) *llm.Model {
	f := must(gguf.Open(path))
	defer f.Close()
	return load(t, f, llm.Options{})
}

func TestTinyEncodersAgreeWithTransformers(t *testing.T) {
	if testing.Short() {
		t.Skip("imports PyTorch")
	}
	eachRecording(t, 22, func(t *testing.T, stem string, r *recording) {
		path := converted(t, r.Folder)
		r.check(t, "our conversion", openPath(t, path))
		if _, err := os.Stat(stem + ".gguf"); err == nil {
			r.check(t, "llama.cpp's conversion", openPath(t, stem+".gguf"))
		}
		if slices.Contains([]string{"xlm-roberta", "roberta", "nomic-bert", "modernbert", "embeddinggemma"}, filepath.Base(stem)) {
			r.checkLlamaCpp(t, path)
		}
	}, "tiny", *llamaCppSources)
}

func TestPublishedEncodersAgreeWithTransformers(t *testing.T) {
	if !*publishedEncoders {
		t.Skip("needs -encoders")
	}
	args := []string{"published"}
	for _, name := range []string{
		"sentence-transformers/all-mpnet-base-v2", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
		"FacebookAI/xlm-roberta-base", "FacebookAI/roberta-base", "answerdotai/ModernBERT-base",
		"distilbert/distilbert-base-uncased-finetuned-sst-2-english", "dslim/bert-base-NER",
	} {
		args = append(args, testenv.Model(t, name))
	}
	eachRecording(t, len(args)-1, func(t *testing.T, _ string, r *recording) {
		r.check(t, "in F32", openPath(t, converted(t, r.Folder)))
	}, args...)
}

// A decoder's keys and values are F16, and all else here is F32.
const encoderTolerance, decoderTolerance = 1e-4, 5e-3

func (r *recording) check(t *testing.T, what string, m *llm.Model) {
	r.checkTokens(t, m)
	var worst float64
	near := func(got, want float32) { worst = max(worst, math.Abs(float64(got-want))) }
	if r.Vectors != nil {
		got, _, err := m.Embed(t.Context(), r.Texts, &llm.EmbedOptions{Normalized: true, Truncate: true})
		for i, vector := range must(got, err) {
			worst = max(worst, gap(vector, r.Vectors[i]))
		}
		if _, err := llm.Collect(m.Generate(t.Context(), "a", nil)); !errors.Is(err, llm.ErrInvalid) {
			t.Errorf("%s: generating gave %v", what, err)
		}
	}

	sameClasses := func(got, want [][]llm.Class) {
		if !slices.EqualFunc(got, want, func(got, want []llm.Class) bool {
			return slices.EqualFunc(got, want, func(a, b llm.Class) bool { near(a.Score, b.Score); return a.Label == b.Label })
		}) {
			t.Errorf("%s: got %v, want %v", what, got, want)
		}
	}
	if r.Classes != nil {
		got, _, err := m.Classify(t.Context(), r.Texts, nil)
		sameClasses(must(got, err), r.Classes)
		var pairs [][2]string
		for _, text := range r.Texts {
			pairs = append(pairs, [2]string{r.Query, text})
		}
		got, _, err = m.ClassifyPairs(t.Context(), pairs, nil)
		sameClasses(must(got, err), r.Pairs)
	}
	if r.Classes != nil && r.Classes[0][0].Label == "LABEL_0" {
		got, _, err := m.Rerank(t.Context(), r.Query, r.Texts, nil)
		for i, logit := range must(got, err) {
			near(float32(1/(1+math.Exp(-float64(logit)))), r.Pairs[i][0].Score)
		}
	}

	for strategy, all := range r.Entities {
		got, _, err := m.Tag(t.Context(), r.Texts, &llm.TagOptions{Subwords: strategy == "simple"})
		for i, entities := range must(got, err) {
			var want []llm.Entity
			for _, e := range all[i] {
				if len(want) > 0 { // theirs overlap where the tokens of one character disagree
					e.Start = max(e.Start, want[len(want)-1].End)
				}
				if e.Span = visible(r.Texts[i], e.Span); e.End > 0 {
					want = append(want, e)
				}
			}
			if !slices.EqualFunc(entities, want, func(a, b llm.Entity) bool {
				near(a.Score, b.Score)
				return a.Label == b.Label && a.Span == b.Span && a.Text == r.Texts[i][a.Start:a.End]
			}) {
				t.Errorf("%s, strategy %s, in %q:\n got %v\nwant %v", what, strategy, r.Texts[i], entities, want)
			}
		}
	}

	for instruction, want := range r.Scores {
		got, _, err := m.Rerank(t.Context(), r.Query, r.Texts, &llm.RerankOptions{Instruction: instruction})
		for i, score := range must(got, err) {
			near(score, want[i])
		}
	}
	tolerance := encoderTolerance
	if m.Info().Architecture == "qwen3" {
		tolerance = decoderTolerance
	}
	if t.Logf("%s: off by %.2g", what, worst); !(worst <= tolerance) {
		t.Fail()
	}
}

// checkTokens compares what can be seen of the spans. Tokenizers differ on whether a token's
// space or stripped accent is in its span, and theirs give each token of a character the whole of that.
func (r *recording) checkTokens(t *testing.T, m *llm.Model) {
	for i, text := range r.Texts {
		tokens, spans := m.TokenizeSpans(text, nil)
		if !slices.Equal(tokens, r.Tokens[i]) || !slices.Equal(tokens, m.Tokenize(text, nil)) {
			t.Fatalf("%q:\n got %v\nwant %v", text, tokens, r.Tokens[i])
		}
		for k, span := range spans {
			if got, want := visible(text, span), visible(text, r.Spans[i][k]); got != want && m.TokenText(tokens[k]) != " " {
				t.Errorf("%q: token %d, %q, is at %v, want %v", text, k, m.TokenText(tokens[k]), span, want)
			}
		}
	}
}

// visible returns the span of the characters that s touches, from the first to the last that is no space or accent.
func visible(text string, s llm.Span) (seen llm.Span) {
	for at, r := range text {
		if end := at + len(string(r)); s.Start < s.End && s.Start < end && at < s.End && !unicode.In(r, unicode.White_Space, unicode.Mn) {
			if seen.End == 0 {
				seen.Start = at
			}
			seen.End = end
		}
	}
	return seen
}

// gap returns the distance between two vectors. At length 1, their cosine is 1 − gap²/2.
func gap(a, b []float32) float64 {
	var squares float64
	for i := range max(len(a), len(b)) {
		squares += float64((a[i] - b[i]) * (a[i] - b[i]))
	}
	return math.Sqrt(squares)
}

// checkLlamaCpp has llama.cpp run our conversion, which shows that it has their keys and names.
func (r *recording) checkLlamaCpp(t *testing.T, path string) {
	const tolerance = 5e-3 // its GELU is a table in F16
	folder, last := t.TempDir(), len(r.Texts)-1
	run(t, testenv.Tool(t, "llama-debug"), "-m", path, "-p", r.Texts[last], "-t", "1", "-c", "512", "-fa", "off", "--no-warmup",
		"--embedding", "--embd-normalize", "2", "--save-logits", "--logits-output-dir", folder)
	var off float64
	for _, file := range must(filepath.Glob(filepath.Join(folder, "*.bin"))) {
		if !strings.HasSuffix(file, "-tokens.bin") {
			off = gap(view.As[float32](must(os.ReadFile(file))), r.Vectors[last])
		}
	}
	if t.Logf("in llama.cpp: off by %.2g", off); !(cmp.Or(off, 1) <= tolerance) {
		t.Fail()
	}
}
