package llm_test

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/modeltest"
	"github.com/heddle/heddle/tensor"
)

func saveBytes(t *testing.T, folder, name string, data []byte) string {
	path := filepath.Join(folder, name)
	must(0, os.WriteFile(path, data, 0o600))(t)
	return path
}

func saveFile(t *testing.T, f *gguf.File) string {
	return saveBytes(t, t.TempDir(), "draft.gguf", must(io.ReadAll(must(gguf.Image(f.Metadata, f.Tensors))(t)))(t))
}

// deepAndShallow returns a model whose later layers add nothing, and the path of its first, which drafts well for it.
func deepAndShallow(t *testing.T) (*gguf.File, string) {
	deep := must(modeltest.OpenSized("llama", "q8_0", modeltest.Sizes{Layers: 8}))(t)
	for i, w := range deep.Tensors {
		if !strings.HasPrefix(w.Name, "blk.0.") && (strings.Contains(w.Name, "ffn_down") || strings.Contains(w.Name, "attn_output")) {
			deep.Tensors[i].Source = must(tensor.FromBytes(w.Type(), make([]byte, must(w.Type().Size(w.Shape()))(t)), w.Shape()...))(t)
		}
	}
	return reopen(t, deep), saveFile(t, must(modeltest.OpenSized("llama", "q8_0", modeltest.Sizes{Layers: 1}))(t))
}

// sameReplies holds two choices that share steps to those without drafts, and returns the drafts' counts.
func sameReplies(t *testing.T, m *llm.Model, prompt llm.Prompt, o llm.GenerateOptions) (drafted, accepted int) {
	t.Helper()
	got := replies(t, m, []llm.Prompt{prompt}, 2, &o)
	o.NoSpeculation = true
	for i, want := range replies(t, m, []llm.Prompt{prompt}, 2, &o) {
		u := got[i][len(got[i])-1].Usage
		if drafted, accepted = drafted+u.Drafted, accepted+u.Accepted; u.Accepted > u.Drafted || u.Accepted >= u.Generated || want[len(want)-1].Usage.Drafted != 0 {
			t.Errorf("the counts are %+v, and without drafts %+v", u, want[len(want)-1].Usage)
		}
		if !slices.EqualFunc(got[i], want, func(a, b llm.Piece) bool {
			return a.Token == b.Token && a.Text == b.Text && a.Finish == b.Finish && reflect.DeepEqual(a.LogProb, b.LogProb)
		}) {
			t.Errorf("with %+v, drafts changed choice %d", o, i)
		}
	}
	return drafted, accepted
}

const person = `{"type":"object","properties":{"favourite_colour":{"enum":["green","purple"]},"years_of_age":{"type":"integer","minimum":0,"maximum":99}},
	"required":["favourite_colour","years_of_age"],"additionalProperties":false}`

var speculated = map[string]llm.GenerateOptions{
	"greedy":    {MaxTokens: 80, IgnoreEnd: true},
	"sampled":   {MaxTokens: 80, IgnoreEnd: true, Temperature: 0.3, TopP: 0.9, Seed: 3, TopLogProbs: 2},
	"penalties": {MaxTokens: 80, MinTokens: 40, RepeatPenalty: 1.05, PresencePenalty: 0.1, FrequencyPenalty: 0.02},
	"schema":    {MaxTokens: 200, Schema: []byte(person), Temperature: 1, Seed: 4},
}

func TestSuffixesChangeNoReply(t *testing.T) {
	const story = "Once upon a time, there was a little girl named Lily. She loved to play outside in the park."
	m, prompt := stories(t, nil), llm.Prompt{Text: story + " " + story + " Once upon"}
	for name, o := range speculated {
		if _, accepted := sameReplies(t, m, prompt, o); accepted < 8 {
			t.Errorf("%s: %d drafts stood", name, accepted)
		}
	}
	if _, accepted := sameReplies(t, m, prompt, llm.GenerateOptions{MaxTokens: 80, Stop: []string{"girl na"}}); accepted == 0 {
		t.Error("no draft stood before the stop string")
	}
	if s := m.Stats(); s.AcceptedTokens == 0 || s.DraftedTokens <= s.AcceptedTokens || m.Info().Drafter != llm.DrafterSuffix {
		t.Errorf("%q gave %+v", m.Info().Drafter, s)
	}
	plain := stories(t, &llm.Options{NoSpeculation: true})
	if drafted, _ := sameReplies(t, plain, prompt, speculated["greedy"]); drafted != 0 || plain.Info().Drafter != llm.DrafterNone {
		t.Errorf("without speculation there were %d drafts", drafted)
	}
}

func TestADraftModelChangesNoReply(t *testing.T) {
	deep, shallow := deepAndShallow(t)
	for name, options := range map[string]llm.Options{
		"one device": {CacheType: llm.CacheQ8_0},
		"pipeline":   {Devices: openCPUs(t, 2)},
		"tensors":    {Devices: openCPUs(t, 2), Split: llm.Split{Tensor: true}},
	} {
		options.DraftModel, options.Context = shallow, 320
		m := load(t, deep, &options)
		for kind, o := range speculated {
			if _, accepted := sameReplies(t, m, llm.Prompt{Tokens: randomTokens(1, 90)}, o); accepted == 0 || m.Info().Drafter != llm.DrafterModel {
				t.Errorf("%s, %s: no draft of %q stood", name, kind, m.Info().Drafter)
			}
		}
	}
}

func TestAnMTPBlockIsUsedWhereverItIs(t *testing.T) {
	folder, f := t.TempDir(), must(modeltest.Open("qwen35moe", "q8_0"))(t)
	model, block, err := modeltest.SplitMTP(f)
	must(0, err)(t)
	within, beside, alone := saveFile(t, f), saveBytes(t, folder, "M-Q4_K_M.gguf", model), saveBytes(t, folder, "N.gguf", model)
	named, damaged := saveBytes(t, folder, "mtp-M-Q8_0.gguf", block), saveBytes(t, folder, "D.gguf", model)
	saveBytes(t, folder, "mtp-D.gguf", block[:len(block)/2])
	for _, c := range []struct {
		path    string
		options llm.Options
		want    llm.Drafter
	}{
		{within, llm.Options{}, llm.DrafterMTP},
		{within, llm.Options{Devices: openCPUs(t, 2)}, llm.DrafterMTP},
		{within, llm.Options{Devices: openCPUs(t, 2), Split: llm.Split{Tensor: true}}, llm.DrafterMTP},
		{within, llm.Options{NoSpeculation: true}, llm.DrafterNone},
		{beside, llm.Options{CacheType: llm.CacheQ8_0}, llm.DrafterMTP},
		{alone, llm.Options{DraftModel: named}, llm.DrafterMTP},
		{alone, llm.Options{}, llm.DrafterSuffix},
		{damaged, llm.Options{}, llm.DrafterSuffix},
	} {
		var log strings.Builder
		c.options.Context, c.options.Logger = 256, slog.New(slog.NewTextHandler(&log, nil))
		m := open(t, c.path, &c.options)
		sameReplies(t, m, llm.Prompt{Tokens: randomTokens(1, 90)}, llm.GenerateOptions{MaxTokens: 30, IgnoreEnd: true})
		if m.Info().Drafter != c.want || strings.Contains(log.String(), "cut short") != (c.path == damaged) {
			t.Errorf("%s with %+v drafts by %q, and the log has %q", c.path, c.options, m.Info().Drafter, &log)
		}
	}

	// The block's own weights are planned, and not again those that it shares.
	weights := func(o llm.Options) int64 { return must(llm.PlanFor(f, &o))(t).Memory[0].Weights }
	own := int64(must(os.Stat(within))(t).Size()) - int64(len(model))
	if got := weights(llm.Options{}) - weights(llm.Options{NoSpeculation: true}); got < own*97/100 || got > own*103/100 {
		t.Errorf("a block of %d bytes is planned as %d", own, got)
	}
}

func TestADraftModelIsChecked(t *testing.T) {
	file := must(modeltest.Open("llama", "q8_0"))(t)
	other := must(modeltest.Open("llama", "q8_0"))(t)
	tokens := slices.Clone(must(gguf.Get[[]string](other.Metadata, "tokenizer.ggml.tokens"))(t))
	tokens[100], tokens[101] = tokens[101], tokens[100]
	other.Metadata.Set("tokenizer.ggml.tokens", tokens)
	_, block, err := modeltest.SplitMTP(must(modeltest.Open("qwen35", "q8_0"))(t))
	must(0, err)(t)
	for want, options := range map[string]llm.Options{
		"is not the model's: token 100": {DraftModel: saveFile(t, other)},
		"must generate text":            {DraftModel: saveFile(t, must(modeltest.Open("bert", "q8_0"))(t))},
		`architecture "qwen35"`:         {DraftModel: saveBytes(t, t.TempDir(), "mtp.gguf", block)},
		"absent.gguf":                   {DraftModel: "absent.gguf"},
		"turned off":                    {DraftModel: saveFile(t, file), NoSpeculation: true},
		"no room":                       {DraftModel: saveFile(t, file), Batch: 1},
	} {
		if _, err := llm.Load(t.Context(), file, &options); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}

	// A vocabulary may be longer or shorter, as padding makes those of one family.
	for _, size := range []int{modeltest.Vocabulary - 32, modeltest.Vocabulary + 32} {
		deep, _ := deepAndShallow(t)
		shallow := saveFile(t, must(modeltest.OpenSized("llama", "q8_0", modeltest.Sizes{Layers: 1, Vocabulary: size}))(t))
		prompt := append(randomTokens(1, 20), modeltest.Vocabulary-1)
		if _, accepted := sameReplies(t, load(t, deep, &llm.Options{DraftModel: shallow}), llm.Prompt{Tokens: prompt}, speculated["greedy"]); accepted == 0 {
			t.Errorf("no draft stood from a vocabulary of %d", size)
		}
	}
}

func TestVerifyDraftsFixesTheirNumber(t *testing.T) {
	m := small(t, nil)
	reply := must(llm.Collect(m.GenerateTokens(t.Context(), randomTokens(1, 5), &llm.GenerateOptions{MaxTokens: 12, IgnoreEnd: true, VerifyDrafts: 3})))(t)
	if want := 8*3 + 2 + 1; reply.Usage.Drafted != want { // the last steps have less room
		t.Errorf("%d drafts were verified, want %d", reply.Usage.Drafted, want)
	}
	for _, o := range []llm.GenerateOptions{{VerifyDrafts: -1}, {VerifyDrafts: 32}, {VerifyDrafts: 1, NoSpeculation: true}, {VerifyDrafts: 1, Pattern: "a"}} {
		if _, err := llm.Collect(m.Generate(t.Context(), "a", &o)); !errors.Is(err, llm.ErrInvalid) {
			t.Errorf("%+v gave %v", o, err)
		}
	}
}
