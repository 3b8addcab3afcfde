package tokenizer

import (
	"fmt"
	"os"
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

func TestWordPiece(t *testing.T) {
	tok := load(t, open(t, "bert-bge"))
	ids, second := tok.EncodePair(nil, "Héllo [SEP]", "world "+strings.Repeat("z", 101))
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
		"no tokenizer":          tiny(),
		`"rwkv" is not`:         tiny("model", "rwkv"),
		"these are: chatglm":    tiny("model", "gpt2", "pre", "novel"),
		"0 tokens":              tiny("model", "llama"),
		"tokenizer.ggml.tokens": tiny("model", "llama", "tokens", []int32{1}),
		"token 0 has more":      tiny("model", "llama", "tokens", []string{strings.Repeat("a", maxTokenBytes+1)}),
		"1 scores for 2":        tiny("model", "llama", "tokens", two, "scores", []float32{0}),
		"1 types for 2":         tiny("model", "llama", "tokens", two, "token_type", []int32{1}),
		"tokenizer.ggml.merges": tiny("model", "gpt2", "tokens", two),
		"is not two tokens":     tiny("model", "gpt2", "tokens", two, "merges", []string{""}),
		"unknown words":         tiny("model", "bert", "tokens", two),
	} {
		if _, err := Load(f); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(uint8(0), "<s>,a,▁,▁a,<0xFF>", "\x03\x01\x01\x01\x06", "", "<s> a\xff")
	f.Add(uint8(1), "a,Ġ,Ġa,<u>,", "\x01\x01\x01\x04\x04", "Ġ a", "a a<u>")
	f.Add(uint8(2), "a,▁,a▁,\n", "\x01\x01\x01\x01", "a ▁", "a \n")
	f.Add(uint8(3), "[UNK],▁a,b", "\x02\x01\x01", "", "Ab, c")
	f.Fuzz(func(t *testing.T, model uint8, tokens, types, merges, text string) {
		tok, err := Load(tiny("model", []string{"llama", "gpt2", "gemma4", "bert"}[model%4], "unknown_token_id", uint32(0),
			"tokens", strings.Split(tokens, ","), "token_type", []uint8(types), "merges", strings.Split(merges, ",")))
		if err != nil {
			return
		}
		if _, err := tok.Decode(tok.Encode(nil, text, Options{AddSpecial: true, ParseControl: true})); err != nil {
			t.Fatal(err)
		}
	})
}

func BenchmarkEncode(b *testing.B) {
	prose := read(b, testenv.Data(b, "text/war-and-peace-book1.txt"))
	for _, name := range []string{"llama-spm", "llama-bpe", "bert-bge"} {
		tok := load(b, open(b, name))
		for _, c := range []struct{ name, text string }{
			{"prose", prose}, {"prose-x10", strings.Repeat(prose, 10)},
			{"run", strings.Repeat("Z", 1<<17)}, {"run-x10", strings.Repeat("Z", 10<<17)},
		} {
			b.Run(name+"/"+c.name, func(b *testing.B) {
				b.SetBytes(int64(len(c.text)))
				for b.Loop() {
					tok.Encode(nil, c.text, Options{})
				}
			})
		}
	}
}

func BenchmarkLoad(b *testing.B) {
	f := open(b, "llama-bpe")
	b.ReportAllocs()
	for b.Loop() {
		load(b, f)
	}
}
