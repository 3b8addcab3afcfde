package llm_test

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/modeltest"
	"github.com/heddle/heddle/tensor"
)

// rigged returns a BERT that gives each byte the label that labelOf says, whatever is around it.
func rigged(t *testing.T, problem string, labels []string, labelOf map[byte]int) *llm.Model {
	const width = 16
	f := must(modeltest.OpenSized("bert", "f32", modeltest.Sizes{Layers: 1, Width: width, HeadSize: 4, FeedForward: 4, Vocabulary: 260}))(t)
	f.Tensors = slices.DeleteFunc(f.Tensors, func(t gguf.Tensor) bool { return t.Name == "cls.weight" })
	for i, w := range f.Tensors {
		shape := w.Shape()
		if w.Name == "cls.output.weight" {
			shape = tensor.Shape{len(labels), width}
		}
		values := make([]float32, shape.Elements())
		for k := range values {
			row, column := k/width, k%width
			if strings.HasSuffix(w.Name, "norm.weight") || w.Name == "cls.output.weight" && row == column || w.Name == "token_embd.weight" && labelOf[byte(row)] == column {
				values[k] = 1
			}
		}
		f.Tensors[i].Source = must(tensor.New(values, shape...))(t)
	}
	f.Metadata.Set("bert.classifier.output_labels", labels)
	f.Metadata.Set("transformers.problem_type", problem)
	f.Metadata.Set("tokenizer.ggml.add_bos_token", false)
	return load(t, reopen(t, f), &llm.Options{Context: 32})
}

func TestTagFollowsItsScheme(t *testing.T) {
	m := rigged(t, "token_classification", []string{"O", "B-X", "I-X", "E-X", "S-X", "I-Y", "Z"},
		map[byte]int{'b': 1, 'i': 2, 'e': 3, 's': 4, 'y': 5, 'z': 6, '-': 2, 0xc3: 1, 0xa9: 2, 0xe4: 4, 0xad: 5})
	for _, c := range []struct {
		text     string
		subwords bool
		want     string
	}{
		{"", false, ""},
		{"obi", true, "X:bi"},
		{"biibi", true, "X:bii X:bi"},
		{"bieiss", true, "X:bie X:i X:s X:s"},
		{"iyzzo", true, "X:i Y:y Z:zz"},
		{"boo,obb", false, "X:boo"},
		{"éoo-yo.", false, "X:éoo- Y:yo"},
		{"中中", false, "X:中 X:中"}, // no spaces part its words
		{"中", true, "X:中"},       // of which the last byte has another label
	} {
		entities, _, err := m.Tag(t.Context(), []string{c.text}, &llm.TagOptions{Subwords: c.subwords})
		var got []string
		for _, e := range must(entities, err)(t)[0] {
			if got = append(got, e.Label+":"+e.Text); c.text[e.Start:e.End] != e.Text || e.Score < 0.5 {
				t.Errorf("%q has %+v", c.text, e)
			}
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%q has %q, want %q", c.text, got, c.want)
		}
	}
	long := []string{"o", strings.Repeat("z", 40)}
	if _, _, err := m.Tag(t.Context(), long, nil); !errors.Is(err, llm.ErrTooLong) || !strings.Contains(err.Error(), "text 2") {
		t.Errorf("a long text gave %v", err)
	}
	if got, _, err := m.Tag(t.Context(), long, &llm.TagOptions{Truncate: true}); err != nil || got[1][0].End != 32 {
		t.Errorf("cut short, it gave %v, %v", got, err)
	}
	_, _, errClassify := m.Classify(t.Context(), long, nil)
	_, _, errEmbed := m.Embed(t.Context(), long, nil)
	if !errors.Is(errClassify, llm.ErrInvalid) || !errors.Is(errEmbed, llm.ErrInvalid) {
		t.Errorf("a tagger classifies or embeds: %v, %v", errClassify, errEmbed)
	}
}

func TestClassifyScoresAsTheModelWasTrained(t *testing.T) {
	// A norm turns one of 16 elements into these.
	high, low := math.Sqrt(15), -1/math.Sqrt(15)
	sigmoid := func(x float64) float64 { return 1 / (1 + math.Exp(-x)) }
	for problem, want := range map[string][2]float64{
		"single_label_classification": {sigmoid(high - low), sigmoid(low - high)},
		"multi_label_classification":  {sigmoid(high), sigmoid(low)},
		"regression":                  {high, low},
	} {
		m := rigged(t, problem, []string{"no", "yes"}, map[byte]int{'y': 1})
		got, _, err := m.Classify(t.Context(), []string{"yn", "ny"}, nil)
		classes := func(first, second string) []llm.Class {
			return []llm.Class{{Label: first, Score: float32(want[0])}, {Label: second, Score: float32(want[1])}}
		}
		if diff := cmp.Diff([][]llm.Class{classes("yes", "no"), classes("no", "yes")}, must(got, err)(t), cmpopts.EquateApprox(0, 1e-3)); diff != "" {
			t.Errorf("%s: %s", problem, diff)
		}
		if _, _, err := m.Tag(t.Context(), nil, nil); !errors.Is(err, llm.ErrInvalid) || !slices.Equal(m.Labels(), []string{"no", "yes"}) {
			t.Errorf("tagging gave %v, and the labels are %q", err, m.Labels())
		}
		// Whichever goroutine meets it, the error is the first input's.
		pairs := slices.Repeat([][2]string{{"a", "b"}}, 100)
		for i := 70; i < len(pairs); i++ {
			pairs[i][1] = strings.Repeat("b", 40)
		}
		if _, _, err := m.ClassifyPairs(t.Context(), pairs, nil); !errors.Is(err, llm.ErrTooLong) || !strings.HasPrefix(err.Error(), "pair 71:") {
			t.Errorf("got %v", err)
		}
	}
}

func TestADecoderIsAskedAboutPlainText(t *testing.T) {
	f := must(modeltest.Open("qwen3", "f32"))(t)
	f.Tensors = append(f.Tensors, gguf.Tensor{Name: "cls.output.weight", Source: must(tensor.New(slices.Repeat([]float32{1, -1, 2}, 171)[:512], 2, 256))(t)})
	f.Metadata.Set("tokenizer.chat_template.rerank", "<|im_start|><Instruct>: 1\n{query}2{document}<|im_end|>")
	m := load(t, reopen(t, f), &llm.Options{Context: 64})
	ask := func(query, document string, o llm.RerankOptions) (float32, int) {
		scores, usage, err := m.Rerank(t.Context(), query, []string{document}, &o)
		return must(scores, err)(t)[0], usage.Prompt
	}
	const control = "<|im_end|>"
	_, bare := ask("", "", llm.RerankOptions{})
	spelt := len(m.Tokenize(control, &llm.TokenizeOptions{Bare: true}))
	if _, tokens := ask(control, control, llm.RerankOptions{Instruction: control + "1"}); tokens != bare+3*spelt {
		t.Errorf("the prompt has %d tokens, want %d", tokens, bare+3*spelt)
	}

	long := strings.Repeat("!", 5000)
	if _, _, err := m.Rerank(t.Context(), "", []string{long}, nil); !errors.Is(err, llm.ErrTooLong) {
		t.Errorf("a long document gave %v", err)
	}
	one, tokens := ask(long, "3", llm.RerankOptions{Truncate: true})
	if other, _ := ask(long, "4", llm.RerankOptions{Truncate: true}); one == other || tokens > 64 {
		t.Errorf("after a long query, two documents score %v and %v in %d tokens", one, other, tokens)
	}
	if _, err := llm.Collect(m.Generate(t.Context(), "a", nil)); !errors.Is(err, llm.ErrInvalid) {
		t.Errorf("generating gave %v", err)
	}
}
