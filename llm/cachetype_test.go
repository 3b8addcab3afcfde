package llm_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/modeltest"
)

func TestAQuantizedCacheIsSmallerAndNearlyTheSame(t *testing.T) {
	file := must(modeltest.OpenSized("llama", "f32", modeltest.Sizes{Layers: 2, Heads: 8, KVHeads: 4, HeadSize: 32, FeedForward: 256}))(t)
	wide, narrow := load(t, file, nil), load(t, file, &llm.Options{CacheType: llm.CacheQ8_0})
	if got, want := narrow.Plan().Memory[0].Cache, wide.Plan().Memory[0].Cache*34/64; got != want {
		t.Errorf("the cache takes %d bytes, want %d", got, want)
	}
	tokens := randomTokens(1, 100)
	tokens = append(tokens, tokensOf(t, narrow.GenerateTokens(t.Context(), tokens, &llm.GenerateOptions{MaxTokens: 30, IgnoreEnd: true}))...)
	logits := func(m *llm.Model) [][]float32 { return must(m.Logits(t.Context(), tokens, 128))(t) }

	// These come from the pages that decoding wrote, and all the others from a prompt.
	want := logits(narrow)
	if e := worstError(t, want, logits(wide)); e == 0 || e > 0.1 {
		t.Errorf("the logits are %.2g standard deviations from F16's", e)
	}
	pipeline := load(t, file, &llm.Options{CacheType: llm.CacheQ8_0, Devices: openCPUs(t, 2), Batch: 50})
	if !slices.EqualFunc(logits(pipeline), want, slices.Equal) {
		t.Error("the logits differ in other batches, on a pipeline")
	}
	split := load(t, file, &llm.Options{CacheType: llm.CacheQ8_0, Devices: openCPUs(t, 3), Split: llm.Split{Tensor: true}})
	if e := worstError(t, logits(split), want); e > 0.01 {
		t.Errorf("a tensor split is off by %.2g standard deviations", e)
	}

	if _, err := llm.PlanFor(file, &llm.Options{CacheType: 7}); err == nil || !strings.Contains(err.Error(), "cache type 7") {
		t.Errorf("an unknown type gives the error %v", err)
	}
}

func TestCacheTypeAsText(t *testing.T) {
	var got llm.CacheType
	if err := got.UnmarshalText([]byte("Q8_0")); err != nil || got != llm.CacheQ8_0 || got.String() != "q8_0" {
		t.Errorf("got %v, %v", got, err)
	}
	if err := got.UnmarshalText([]byte("q4_0")); err == nil || !strings.Contains(err.Error(), `"q4_0", only f16 or q8_0`) {
		t.Errorf("got the error %v", err)
	}
}

var recallModel = flag.String("recall", "", "a `model` that is asked, with each type of cache, for facts from the start of 4,096 tokens")

func TestAQuantizedCacheRecallsAsOften(t *testing.T) {
	if *recallModel == "" {
		t.Skip("needs -recall")
	}
	const context, question = 4096, 40
	names := strings.Fields(`Alder Birch Cedar Dogwood Elm Fir Ginkgo Hazel Ironwood Juniper Kapok Larch
		Maple Nutmeg Oak Poplar Quince Rowan Spruce Teak Upas Viburnum Willow Yew`)
	fact := func(name string) string { return "The code of the safe in " + name + " House is" }
	random, codes, facts := rand.New(rand.NewPCG(1, 2)), map[string]string{}, ""
	for _, name := range names {
		codes[name] = fmt.Sprint(" ", 10000+random.IntN(90000))
		facts += fact(name) + codes[name] + ".\n"
	}
	book := must(os.ReadFile(testenv.Data(t, "text/war-and-peace-book1.txt")))(t)

	recalled := map[llm.CacheType]int{}
	for _, cacheType := range []llm.CacheType{llm.CacheF16, llm.CacheQ8_0} {
		m := open(t, *recallModel, &llm.Options{Context: context, CacheType: cacheType})
		text := m.Tokenize(facts+"\n"+string(book[:8*context]), nil)[:context-question]
		for _, name := range names {
			prompt := slices.Concat(text, m.Tokenize("\n\n"+fact(name), nil))
			if reply := must(llm.Collect(m.GenerateTokens(t.Context(), prompt, &llm.GenerateOptions{MaxTokens: 7})))(t); strings.HasPrefix(reply.Content, codes[name]) {
				recalled[cacheType]++
			}
		}
		t.Logf("%v recalls %d of %d", cacheType, recalled[cacheType], len(names))
		m.Close()
	}
	if recalled[llm.CacheF16] == 0 || recalled[llm.CacheQ8_0] < recalled[llm.CacheF16] {
		t.Error("Q8_0 recalls less than F16, or the model nothing at all")
	}
}
