package tokenizer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/testenv"
)

var publicVocabularies = []string{"llama-spm", "phi-3", "gpt-2", "llama-bpe", "qwen2", "bert-bge"}

func vocabularyPath(t testing.TB, name string) string {
	return testenv.Data(t, "vocab/ggml-vocab-"+name+".gguf")
}

func open(t testing.TB, name string) *gguf.File {
	t.Helper()
	f, err := gguf.Open(vocabularyPath(t, name))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.Close() })
	return f
}

func load(t testing.TB, f *gguf.File) *Tokenizer {
	t.Helper()
	tok, err := Load(f)
	if err != nil {
		t.Fatal(err)
	}
	return tok
}

func read(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func publicCases(t testing.TB, name string) []string {
	cases := strings.Split(read(t, vocabularyPath(t, name)+".inp"), "\n__ggml_vocab_test__\n")
	return cases[:len(cases)-1]
}

// tiny returns a file with the given tokenizer.ggml keys and values.
func tiny(pairs ...any) *gguf.File {
	m := new(gguf.Metadata)
	for i := 0; i < len(pairs); i += 2 {
		m.Set(metadataPrefix+pairs[i].(string), pairs[i+1])
	}
	return &gguf.File{Metadata: m}
}

func TestPublicCases(t *testing.T) {
	for _, name := range publicVocabularies {
		tok, cases := load(t, open(t, name)), publicCases(t, name)
		lines := strings.Split(read(t, vocabularyPath(t, name)+".out"), "\n")
		if len(cases) != 46 {
			t.Fatalf("%s has %d cases", name, len(cases))
		}
		for i, text := range cases {
			if got, want := fmt.Sprint(tok.Encode(nil, text, Options{})), fmt.Sprint(strings.Fields(lines[i])); got != want {
				t.Errorf("%s, %q:\n got %s\nwant %s", name, text, got, want)
			}
		}
	}
}

func TestRoundTrip(t *testing.T) {
	for _, name := range []string{"llama-spm", "gpt-2", "qwen2"} {
		tok := load(t, open(t, name))
		parts := rapid.OneOf(
			rapid.String(),
			rapid.SampledFrom([]string{"Größe", "a—b «c» 한국어", " ", "\n", "\xff", "\xe2\x96", "\x00", "<s>", "<|endoftext|>", "<0x41>"}),
		)
		rapid.Check(t, func(t *rapid.T) {
			text := strings.Join(rapid.SliceOf(parts).Draw(t, "parts"), "")
			ids := tok.Encode(nil, text, Options{})
			if name == "llama-spm" {
				text = strings.ReplaceAll(text, spaceMark, " ")
			}
			if got, err := tok.Decode(ids); got != text || err != nil || slices.ContainsFunc(ids, tok.IsControl) {
				t.Fatalf("%s: %q became %v and then %q, %v", name, text, ids, got, err)
			}
		})
	}
}

func TestEncodeAtMost(t *testing.T) {
	prose, huge := read(t, testenv.Data(t, "text/war-and-peace-book1.txt"))[:12000], strings.Repeat("a", 4<<20)
	for _, name := range []string{"llama-spm", "gpt-2", "bert-bge"} {
		tok, options := load(t, open(t, name)), Options{AddSpecial: true, ParseControl: true}
		for _, text := range []string{"", "a b", prose, huge[:12000], strings.Repeat("中 <s><|endoftext|>    ", 1000), huge[:9000] + prose} {
			all := tok.Encode(nil, text, options)
			for _, limit := range []int{0, 2, 100, len(all) / 3, len(all) - 1, len(all)} {
				want := slices.Clone(all[:min(max(limit, 0), len(all))])
				if tok.addEOS && len(want) > 0 {
					want[len(want)-1] = tok.eos
				}
				got, whole, err := tok.EncodeAtMost(t.Context(), text, limit, options)
				if !slices.Equal(got, want) || whole != (len(want) == len(all)) || err != nil {
					t.Errorf("%s, %.20q, %d of %d: got %d tokens, %v, %v", name, text, limit, len(all), len(got), whole, err)
				}
			}
		}

		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, whole, _ := tok.EncodeAtMost(t.Context(), huge, 2048, options)
		runtime.ReadMemStats(&after)
		// To BERT, a word of any length is one unknown token.
		if used := after.TotalAlloc - before.TotalAlloc; whole != (name == "bert-bge") || used > 4<<20 {
			t.Errorf("%s: one long word is whole: %v, with %d bytes allocated", name, whole, used)
		}
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if _, _, err := tok.EncodeAtMost(ctx, prose, 1<<20, options); !errors.Is(err, context.Canceled) {
			t.Errorf("%s: a cancelled call gave %v", name, err)
		}
	}
}

func TestByteFallback(t *testing.T) {
	tok := load(t, tiny("model", "llama", "add_space_prefix", false, "tokens", []string{"G", "r", "Gr", "ß", "e", "<0xC3>", "<0xB6>"}))
	ids := tok.Encode(nil, "Größe", Options{})
	if text, _ := tok.Decode(ids); !slices.Equal(ids, []int32{2, 5, 6, 3, 4}) || text != "Größe" {
		t.Errorf("got %v and %q", ids, text)
	}
}

func TestSpecialTokens(t *testing.T) {
	tok := load(t, tiny("model", "llama", "add_space_prefix", false,
		"tokens", []string{"<unk>", "<s>", "</s>", "<", "s", ">", "<s", "<u>", "<u>s", "<|im_end|>"},
		"token_type", []int32{2, 3, 3, 1, 1, 1, 1, 4, 4, 1},
		"eot_token_id", uint32(0xffffffff),
	))
	for _, c := range []struct {
		text    string
		options Options
		want    []int32
	}{
		{"<s>", Options{}, []int32{6, 5}}, // merging stops short of the control token
		{"<s>", Options{ParseControl: true, AddSpecial: true}, []int32{1, 1}},
		{"<<u>s<u>", Options{}, []int32{3, 8, 7}},
		{"<s><s>", Options{Allow: func(_ int32, start, _ int) bool { return start > 0 }}, []int32{6, 5, 1}},
	} {
		if got := tok.Encode(nil, c.text, c.options); !slices.Equal(got, c.want) {
			t.Errorf("%q: got %v, want %v", c.text, got, c.want)
		}
	}
	if !slices.Equal(tok.ends, []int32{2, 9}) || tok.Piece(9) != "" || tok.Spelling(9) != "<|im_end|>" {
		t.Errorf("the ends are %v, and the last prints %q", tok.ends, tok.Piece(9))
	}
	if _, err := tok.Decode([]int32{10}); err == nil {
		t.Error("a token outside the vocabulary was decoded")
	}
	if n := testing.AllocsPerRun(10, func() { _, _ = tok.Piece(6), tok.IsEnd(6) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestTheVocabularySettlesWhatAFileLacks(t *testing.T) {
	for _, name := range []string{"gpt-2", "llama-bpe", "qwen2"} {
		merges, _ := gguf.Get[[]string](open(t, name).Metadata, metadataPrefix+"merges")
		if got, err := recognizePreTokenizer(merges); err != nil || !reflect.DeepEqual(got.preRule, preRules[name]) {
			t.Errorf("%s was recognized as %v, %v", name, got, err)
		}
	}
	tok := load(t, tiny("model", "llama", "tokens", []string{"</s>", "a", "b", "<s>"}, "token_type", []int32{3, 1, 1, 3},
		"bos_token_id", uint32(99), "eos_token_id", uint32(0xffffffff), "eos_token_ids", []int32{2}))
	if tok.BOS() != 3 || !slices.Equal(tok.ends, []int32{0, 2}) {
		t.Errorf("BOS is %d, and the ends are %v", tok.BOS(), tok.ends)
	}
}

func TestTextBesideSpecialTokens(t *testing.T) {
	tok := load(t, tiny("model", "llama", "add_space_prefix", false,
		"tokens", []string{"a", "▁", "L", "R", "W", "<0x57>"}, "token_type", []int32{1, 1, 4, 4, 4, 6},
		"lstrip_token_ids", []int32{2}, "rstrip_token_ids", []int32{3}, "single_word_token_ids", []int32{4}))
	for text, want := range map[string][]int32{"a \n L a": {0, 2, 1, 0}, "a R\u00a0 a": {0, 1, 3, 0}, "aW W Wa": {0, 5, 1, 4, 1, 5, 0}} {
		if got := tok.Encode(nil, text, Options{}); !slices.Equal(got, want) {
			t.Errorf("%q: got %v, want %v", text, got, want)
		}
	}
}

// The ids with a scheme are those of the tokenizers library's Metaspace.
func TestWhereASpaceIsPrepended(t *testing.T) {
	texts := []string{"a", " a", "  a", "<s>a", "<s> a"}
	for scheme, want := range map[string][][]int32{
		"":       {{2}, {0, 2}, {0, 0, 2}, {3, 2}, {3, 0, 2}},
		"always": {{2}, {2}, {0, 2}, {3, 2}, {3, 2}},
		"first":  {{2}, {2}, {0, 2}, {3, 1}, {3, 2}},
	} {
		tok := load(t, tiny("model", "llama", "prepend_scheme", scheme, "tokens", []string{"▁", "a", "▁a", "<s>"}, "token_type", []int32{1, 1, 1, 3}))
		for i, text := range texts {
			if got := tok.Encode(nil, text, Options{ParseControl: true}); !slices.Equal(got, want[i]) {
				t.Errorf("%q with the scheme %q: got %v, want %v", text, scheme, got, want[i])
			}
		}
	}
}

func TestWordPiece(t *testing.T) {
	tok := load(t, open(t, "bert-bge"))
	ids, second := tok.Pair(tok.Encode(nil, "Héllo [SEP]", Options{}), tok.Encode(nil, "world "+strings.Repeat("z", 101), Options{}))
	if want := []int32{101, 7592, 1031, 19802, 1033, 102, 2088, 100, 102}; !slices.Equal(ids, want) || second != 6 {
		t.Errorf("got %v and %d, want %v and 6", ids, second, want)
	}
}

func TestGemma4(t *testing.T) {
	tok := load(t, tiny("model", "gemma4",
		"tokens", []string{"a", "b", "▁", "a▁", "a▁b", "\n", "\n\n", "<0x63>"},
		"merges", []string{"a ▁", "a▁ b"},
	))
	if got, want := tok.Encode(nil, "a b\n\nc\n\n\n", Options{}), []int32{4, 6, 7, 5, 5, 5}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestBadMetadata(t *testing.T) {
	two := []string{"a", "b"}
	for want, f := range map[string]*gguf.File{
		"no tokenizer":           tiny(),
		`"rwkv" is not`:          tiny("model", "rwkv"),
		"these are: chatglm":     tiny("model", "gpt2", "pre", "novel", "tokens", two, "merges", []string{}),
		"ggml.pre is missing":    tiny("model", "gpt2", "tokens", two, "merges", []string{"a b"}),
		"bos_token_id is 7":      tiny("model", "llama", "tokens", two, "bos_token_id", uint32(7)),
		"eot_token_id is 7":      tiny("model", "llama", "tokens", two, "eot_token_id", uint32(7)),
		"eos_token_id is 2":      tiny("model", "llama", "tokens", []string{"</s>", "<|im_end|>"}, "token_type", []int32{3, 3}, "eos_token_id", uint32(2)),
		"add_bos_token is set":   tiny("model", "gpt2", "tokens", two, "merges", []string{}, "add_bos_token", true),
		"rstrip_token_ids has 2": tiny("model", "llama", "tokens", two, "rstrip_token_ids", []int32{2}),
		"0 tokens":               tiny("model", "llama"),
		"tokenizer.ggml.tokens":  tiny("model", "llama", "tokens", []int32{1}),
		"token 0 has more":       tiny("model", "llama", "tokens", []string{strings.Repeat("a", maxTokenBytes+1)}),
		"special token 0 has":    tiny("model", "llama", "tokens", []string{strings.Repeat("a", maxSpecialBytes+1)}, "token_type", []int32{4}),
		"1 scores for 2":         tiny("model", "llama", "tokens", two, "scores", []float32{0}),
		"1 types for 2":          tiny("model", "llama", "tokens", two, "token_type", []int32{1}),
		"tokenizer.ggml.merges":  tiny("model", "gpt2", "tokens", two),
		"is not two tokens":      tiny("model", "gpt2", "tokens", two, "merges", []string{""}),
		"unknown words":          tiny("model", "bert", "tokens", two),
	} {
		if _, err := Load(f); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestEndsOfGeneration(t *testing.T) {
	// In each family's tokens, the first is EOS, and those after the comma do not end a generation.
	for family, c := range map[string]string{
		"qwen":    "<|im_end|> <|endoftext|> , <|im_start|> </tool_call> </s>",
		"mistral": "</s> , [/INST] [TOOL_CALLS]",
		"gemma3":  "<eos> <end_of_turn> , <start_of_turn>",
		"gemma4":  "<eos> <turn|> <|tool_response> , <tool_call|> <channel|> </s>",
		"phi3":    "<|endoftext|> <|end|> , <|user|>",
		"gpt-oss": "<|return|> <|call|> <|endoftext|> , <|end|> <|start|>",
	} {
		tokens := strings.Fields(c)
		tok := load(t, tiny("model", "llama", "tokens", tokens, "token_type", slices.Repeat([]int32{3}, len(tokens)), "eos_token_id", uint32(0)))
		for id, token := range tokens {
			if want := id < slices.Index(tokens, ","); tok.IsEnd(int32(id)) != want {
				t.Errorf("%s: %s ends a generation: %v", family, token, !want)
			}
		}
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(uint8(0), uint8(0), uint8(0xff), "<s>,a,▁,▁a,<0xFF>,<|end|>,a▁a", "\x03\x01\x01\x01\x06\x01\x01", "", "<s> a a\xff<|end|>\n e\u0301")
	f.Add(uint8(2), uint8(0), uint8(1), "a,▁,a▁,\n,\n\n,<turn|>", "\x01\x01\x01\x01\x01\x04", "a ▁", "a \n\n<turn|>")
	f.Add(uint8(3), uint8(0), uint8(0x30), "[UNK],▁a,b,▁中", "\x02\x01\x01\x01", "", "Ab, ç 中")
	f.Add(uint8(4), uint8(0), uint8(0x44), "<unk>,▁a,b,▁,a▁b", "\x02\x01\x01\x01\x01", "", " a b  中\xff")
	names := slices.Sorted(maps.Keys(preRules))
	for pre := range names {
		f.Add(uint8(1), uint8(pre), uint8(pre), "a,Ġ,Ġa,<u>,aa,<|return|>,<u>a", "\x01\x01\x01\x04\x01\x03\x03", "Ġ a,a a", "aaa a<u>a I'LL 1234 中\r\n")
	}
	f.Fuzz(func(t *testing.T, model, pre, flags uint8, tokens, types, merges, text string) {
		scores := make([]float32, len(types))
		for i := range scores {
			scores[i] = float32(int8(flags * uint8(i)))
		}
		file := tiny("model", []string{"llama", "gpt2", "gemma4", "bert", "t5"}[model%5], "pre", names[int(pre)%len(names)],
			"tokens", strings.Split(tokens, ","), "token_type", []uint8(types), "merges", strings.Split(merges, ","), "scores", scores,
			"unknown_token_id", uint32(0), "bos_token_id", int8(model)>>2, "eos_token_id", uint32(pre>>5))
		for i, key := range []string{"add_bos_token", "add_eos_token", "add_space_prefix", "normalizer.nfc", "normalizer.lowercase", "normalizer.strip_accents", "remove_extra_whitespaces"} {
			file.Metadata.Set(metadataPrefix+key, flags>>i&1 != 0)
		}
		file.Metadata.Set("general.architecture", []string{"llama", "phi3"}[flags>>7])
		tok, err := Load(file)
		if err != nil {
			return
		}
		pair, _ := tok.Pair(nil, tok.Encode(nil, text, Options{}))
		if _, err := tok.Decode(tok.Encode(pair, text, Options{AddSpecial: true, ParseControl: true})); err != nil {
			t.Fatal(err)
		}
		checkSpans(t, tok, text)
		// The token of WordPiece and Unigram for unknown text is a control token, and is token 0 here.
		if ids := tok.Encode(nil, text, Options{}); slices.ContainsFunc(ids, func(id int32) bool { return tok.IsControl(id) && (id != 0 || model%5 < 3) }) {
			t.Fatalf("text became the tokens %v, with a control token", ids)
		}
	})
}

func BenchmarkEncode(b *testing.B) {
	const size = 1 << 16
	texts := map[string]string{
		"prose": read(b, testenv.Data(b, "text/war-and-peace-book1.txt"))[:size],
		"run":   strings.Repeat("Z", size), "spaces": strings.Repeat(" ", size), "marks": strings.Repeat("\u0301", size/2),
	}
	for _, name := range []string{"llama-spm", "bert-bge", "llama-bpe", "qwen2/qwen35", "llama-bpe/gpt-4o"} {
		vocabulary, pre, renamed := strings.Cut(name, "/")
		f := open(b, vocabulary)
		if renamed {
			f.Metadata.Set(metadataPrefix+"pre", pre)
		}
		tok := load(b, f)
		for _, kind := range slices.Sorted(maps.Keys(texts)) {
			for _, times := range []int{1, 10} {
				b.Run(fmt.Sprintf("%s/%s-x%d", name, kind, times), func(b *testing.B) {
					text := strings.Repeat(texts[kind], times)
					b.SetBytes(int64(len(text)))
					for b.Loop() {
						tok.Encode(nil, text, Options{})
					}
				})
			}
		}
	}
}

func BenchmarkRefuse(b *testing.B) {
	text := strings.Repeat("a", 4<<20)
	for _, name := range []string{"llama-spm", "llama-bpe", "bert-bge"} {
		tok := load(b, open(b, name))
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				_, _, _ = tok.EncodeAtMost(b.Context(), text, 8192, Options{})
			}
		})
	}
}

func BenchmarkLoad(b *testing.B) {
	f := open(b, "llama-bpe")
	b.ReportAllocs()
	for b.Loop() {
		load(b, f)
	}
}
