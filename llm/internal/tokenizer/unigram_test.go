package tokenizer

import (
	"encoding/binary"
	"fmt"
	"math"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/heddle/heddle/internal/view"
)

// rules returns a character map that turns "A" into "a b", and "AB" into nothing.
func rules() []byte {
	const hasLeaf, afterA, afterAB = 1 << 8, 0x100, 0x200 // where the children of each lie
	nodes := make([]uint32, 0x300)
	nodes['A'] = 'A' | hasLeaf | ('A'^afterA)<<10
	nodes[afterA^'B'] = 'B' | hasLeaf | (afterA^'B'^afterAB)<<10
	nodes[afterA], nodes[afterAB] = leafBit|1, leafBit
	return append(append(binary.LittleEndian.AppendUint32(nil, uint32(4*len(nodes))), view.Bytes(nodes)...), "\x00a b\x00"...)
}

func smallUnigram(characters []byte, squeeze bool) (*Tokenizer, error) {
	return Load(tiny("model", "t5", "precompiled_charsmap", characters, "remove_extra_whitespaces", squeeze,
		"tokens", strings.Fields("<unk> <s> </s> ▁ a b c ▁a ▁ab bc"), "token_type", []int32{2, 3, 3, 1, 1, 1, 1, 1, 1, 1},
		"scores", []float32{0, 0, 0, -2, -3, -3, -9, -2, -1, -2}))
}

// located shows each token with the text at its span.
func located(tok *Tokenizer, t *testing.T, text string, limit int) string {
	ids, spans, _, _ := tok.Locate(t.Context(), text, limit, Options{AddSpecial: true})
	var shown []string
	for i, id := range ids {
		shown = append(shown, tok.Spelling(id)+"="+text[spans[i].Start:spans[i].End])
	}
	return strings.Join(shown, "|")
}

func TestUnigram(t *testing.T) {
	for _, c := range []struct {
		text    string
		squeeze bool
		want    string
	}{
		{"abc", true, " a=a|bc=bc"}, // and not the longest token first
		{"  ab \t▁ a\n", true, " ab=ab| a=a"},
		{"a  b", false, " a=a| = | = |b=b"},
		{"a東京b?", true, " a=a|<unk>=東京|b=b|<unk>=?"},
		{"Ac", true, " a=A| =A|bc=Ac"},
		{"aABb", true, " ab=aABb"},
		{"<s>", true, " =|<unk>=<s>"},
	} {
		tok, err := smallUnigram(rules(), c.squeeze)
		if err != nil {
			t.Fatal(err)
		}
		if got, want := located(tok, t, c.text, 99), "<s>=|"+c.want+"|</s>="; got != want {
			t.Errorf("%q is %q, want %q", c.text, got, want)
		}
	}
	tok, _ := smallUnigram(nil, true)
	if got := located(tok, t, "a ab a", 3); got != "<s>=| a=a|</s>=" {
		t.Errorf("cut short, the tokens are %q", got)
	}
	if _, err := smallUnigram(rules()[:100], true); err == nil || !strings.Contains(err.Error(), "precompiled_charsmap: it is damaged") {
		t.Errorf("got %v", err)
	}
}

func TestSpansOfNormalizedText(t *testing.T) {
	bert, qwen := load(t, open(t, "bert-bge")), open(t, "qwen2")
	if got, want := located(bert, t, "Cafe\u0301,  Über\u200bly "+strings.Repeat("z", 500), 99),
		"[CLS]=| cafe=Cafe\u0301| ,=,| uber=Über|ly=ly|[UNK]="+strings.Repeat("z", 500)+"|[SEP]="; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	qwen.Metadata.Set(metadataPrefix+"normalizer.nfc", true)
	if got, want := located(load(t, qwen), t, "a cafe\u0301 b", 99), "a=a| café= cafe\u0301| b= b"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestSpansTileATextThatIsNotNormalized(t *testing.T) {
	for _, name := range []string{"llama-spm", "gpt-2"} {
		tok := load(t, open(t, name))
		parts := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{"Größe", " ", "▁", "\xff", "<s>", "<|endoftext|>"}))
		rapid.Check(t, func(r *rapid.T) {
			text, end := strings.Join(rapid.SliceOf(parts).Draw(r, "parts"), ""), 0
			_, spans, _, _ := tok.Locate(t.Context(), text, math.MaxInt, Options{ParseControl: true})
			for _, s := range append(spans, Span{len(text), len(text)}) {
				if s.Start != end {
					r.Fatalf("%s: %q has the spans %v", name, text, spans)
				}
				end = s.End
			}
		})
	}
}

// checkSpans holds Locate to Encode, and to spans that are in order and inside the text.
func checkSpans(t *testing.T, tok *Tokenizer, text string) {
	options := Options{AddSpecial: true, ParseControl: true}
	ids, spans, _, _ := tok.Locate(t.Context(), text, math.MaxInt, options)
	if want := tok.Encode(nil, text, options); fmt.Sprint(ids) != fmt.Sprint(want) {
		t.Fatalf("located the tokens %v, want %v", ids, want)
	}
	var before Span
	for _, s := range spans {
		if s.Start < before.Start || s.End < before.End || s.End < s.Start || s.End > len(text) {
			t.Fatalf("%q has the spans %v", text, spans)
		}
		before = s
	}
}

func FuzzCharacterMap(f *testing.F) {
	f.Add(rules(), true, "aAB A\xff▁c")
	f.Add([]byte("\x08\x00\x00\x00\x00\x00\x00\x00\x01\x05\x00\x00\xff "), false, "\x01\x01")
	f.Fuzz(func(t *testing.T, characters []byte, squeeze bool, text string) {
		if tok, err := smallUnigram(characters, squeeze); err == nil {
			checkSpans(t, tok, text)
		}
	})
}
