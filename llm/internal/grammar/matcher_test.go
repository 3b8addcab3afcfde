package grammar

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/llm/internal/tokenizer"
)

func load(t testing.TB, name string) (*tokenizer.Tokenizer, *Vocabulary) {
	t.Helper()
	f, err := gguf.Open(testenv.Data(t, "vocab/ggml-vocab-"+name+".gguf"))
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	tok, err := tokenizer.Load(f)
	if err != nil {
		t.Fatal(err)
	}
	return tok, NewVocabulary(tok.Len(), tok.Piece, tok.IsEnd)
}

// The tries and the shortcut for plain tokens must agree with trying each token.
func TestAllowedIsExact(t *testing.T) {
	tok, v := load(t, "llama-spm") // which has two tokens for most bytes
	rules := []*Rule{Sequence(Until("</think>"), Literal("1")), Unless("<a>", Literal("1")), NotBeginning("{"),
		Sequence(Repeat(anyCharacter, 0, 20), Literal("the")), Repeat(rawCharacter, 3, 30),
		Choice(Sequence(Repeat(anyCharacter, 0, 9), quote), Repeat(byteRange('a', 'z'), 0, 30)),
		Choice(Sequence(Repeat(anyCharacter, 0, 3), quote), Sequence(Repeat(anyCharacter, 2, 20), quote, quote), Sequence(Repeat(rawCharacter, 0, 25), quote)),
		Repeat(Sequence(Repeat(anyCharacter, 0, 7), quote), 0, 9),
	}
	for _, c := range schemas {
		rules = append(rules, compile(t, c.schema))
	}
	random := rand.New(rand.NewPCG(1, 2))
	for i, rule := range rules {
		m, err := NewMatcher(rule, v)
		if err != nil {
			t.Fatal(err)
		}
		var ahead []uint64
		for range 12 {
			set, err := m.Allowed()
			if err != nil || ahead != nil && !slices.Equal(set, ahead) {
				t.Fatalf("rule %d: the error is %v, or the set was another when it was seen ahead", i, err)
			}
			var choices []int32
			for id := range int32(tok.Len()) {
				if set[id/64]>>(id%64)&1 != 0 && !tok.IsEnd(id) {
					choices = append(choices, id)
				}
			}
			const stride = 13 // a token may take microseconds within a set
			for id := random.Int32N(stride); id < int32(tok.Len()); id += stride {
				want := tok.Piece(id) != "" && m.advance(m.state, append(m.text, tok.Piece(id)...), len(m.text)) != dead
				if want = want || tok.IsEnd(id) && m.states[m.state].complete; want != (set[id/64]>>(id%64)&1 != 0) {
					t.Fatalf("rule %d: %q is allowed: %v", i, tok.Spelling(id), !want)
				}
			}
			if choices == nil {
				break
			}
			id := choices[random.IntN(len(choices))]
			ahead, _ = m.Allowed(id)
			ahead, m.kept = slices.Clone(ahead), m.kept[:random.IntN(2)*len(m.kept)]
			m.Accept(id)
		}
	}
}

func TestAMaskIsKeptByItsState(t *testing.T) {
	tok, v := load(t, "gpt-2")
	for schema, kept := range map[string]bool{`{"type":"array","items":{"type":"string"}}`: true, `{"type":"array","items":{"type":"string"},"uniqueItems":true}`: false} {
		m, _ := NewMatcher(compile(t, schema), v)
		_ = follow(t, m, tok.Encode(nil, `["one", "two three`, tokenizer.Options{}))
		m.allowed = nil
		if _, _ = m.Allowed(); kept != (m.allowed == nil) {
			t.Errorf("%s: the mask was kept: %v", schema, !kept)
		}
	}
}

func TestUntil(t *testing.T) {
	for text, want := range map[string]bool{"</a>": true, "x<</</a>": true, "</a></a>": false, "</a": false, "</a>x": false} {
		if matches(Until("</a>"), text) != want {
			t.Errorf("%q matches: %v", text, !want)
		}
	}
}

// follow takes m through ids, each of which must be allowed.
func follow(t testing.TB, m *Matcher, ids []int32) error {
	for _, id := range ids {
		set, err := m.Allowed()
		if err != nil {
			return err
		}
		if set[id/64]>>(id%64)&1 == 0 {
			t.Fatalf("%q is not allowed", m.vocabulary.piece(id))
		}
		m.Accept(id)
	}
	return nil
}

func TestLongTextKeepsFewStates(t *testing.T) {
	tok, v := load(t, "gpt-2")
	m, _ := NewMatcher(compile(t, `{"type":"string","maxLength":5000}`), v)
	ids := append(tok.Encode(nil, `"`+strings.Repeat("word ", 1000)+`"`, tokenizer.Options{}), tok.EOS())
	if err := follow(t, m, ids); err != nil || len(m.states) > 2*maxStates {
		t.Errorf("%d states, and the error %v", len(m.states), err)
	}
}

func TestSteadyStateDoesNotAllocate(t *testing.T) {
	tok, v := load(t, "gpt-2")
	m, _ := NewMatcher(compile(t, `{"type":"array","items":{"type":"string"}}`), v)
	m.Accept(tok.Encode(nil, "[", tokenizer.Options{})[0])
	item := tok.Encode(nil, `"two words",`, tokenizer.Options{})
	_ = follow(t, m, item) // the first item's states differ from the others'
	if n := testing.AllocsPerRun(10, func() { _ = follow(t, m, item) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

// Each of these has very many ways to match a prefix, and must still allow its text within the limit on work.
func TestAmbiguousSchemasAreFollowed(t *testing.T) {
	tok, v := load(t, "gpt-2")
	array := `{"type":"array","items":{"$ref":"#"}}`
	var names, properties []string
	for i := range 5000 {
		names = append(names, fmt.Sprintf(`"item %d"`, i*7919))
		properties = append(properties, names[i]+`:{"type":"null"}`)
	}
	for schema, text := range map[string]string{
		`{"anyOf":[` + array + `,` + array + `]}`:                                                 strings.Repeat("[", 100) + strings.Repeat("]", 100),
		`{"type":"string","pattern":"^(\\S+\\s*){1,50}$"}`:                                        `"` + strings.Repeat("some words ", 25) + `"`,
		`{"type":"string","pattern":"^(.{1,80}\\n?){1,10}$"}`:                                     `"` + strings.Repeat("0123456789", 72) + `\nlast line"`,
		`{"type":"string","pattern":"^(\\w{1,30}\\s?){1,100}$"}`:                                  `"` + strings.Repeat("word ", 100) + `"`,
		`{"type":"array","uniqueItems":true,"items":{"enum":[` + strings.Join(names, ",") + `]}}`: "[\n  " + names[4999] + ",\n  " + names[0] + "]",
		`{"properties":{` + strings.Join(properties, ",") + `}}`:                                  "{" + names[1] + ":null, " + names[4999] + ":null}",
	} {
		m, _ := NewMatcher(compile(t, schema), v)
		if err := follow(t, m, append(tok.Encode(nil, text, tokenizer.Options{}), tok.EOS())); err != nil {
			t.Errorf("%.60s: %v", schema, err)
		}
	}
}

func TestACostlyMaskIsNarrowed(t *testing.T) {
	tok, v := load(t, "gpt-2")
	var choices []string
	for i := range 26 * 26 { // nearly every token leads to a state of its own
		choices = append(choices, fmt.Sprintf(`{"pattern":"%c.*%c"}`, 'a'+i/26, 'a'+i%26))
	}
	m, _ := NewMatcher(compile(t, `{"type":"string","anyOf":[`+strings.Join(choices, ",")+`]}`), v)
	m.Accept(tok.Encode(nil, `"`, tokenizer.Options{})[0])
	set, err := m.Allowed()
	if err != nil || m.work < maxWork || m.work > 2*maxWork || !slices.ContainsFunc(set, func(word uint64) bool { return word != 0 }) {
		t.Errorf("%d steps gave no token, or the error %v", m.work, err)
	}
}

// BenchmarkAllowed includes building the automaton, which each request does afresh.
func BenchmarkAllowed(b *testing.B) {
	tok, v := load(b, "llama-bpe")
	prose := strings.Repeat("The quick brown fox jumps over the lazy dog ", 4)
	for _, c := range []struct{ name, schema, text string }{
		{"record", `{"type":"object","properties":{"name":{"type":"string"},"age":{"type":"integer","minimum":0,"maximum":150},
			"tags":{"type":"array","items":{"enum":["a","b"]}},"about":{"type":"string"}}}`,
			`{"name": "Ada Lovelace", "age": 36, "tags": ["a", "b"], "about": "` + prose + `"}`},
		{"set", `{"type":"array","items":{"type":"string"},"uniqueItems":true}`, `["quick brown fox", "lazy dog", "` + prose + `"]`},
		{"max-length", `{"type":"string","maxLength":180}`, `"` + prose + `"`},
		{"short-strings", `{"type":"array","minItems":400,"items":{"type":"string","maxLength":40}}`, `[` + strings.Repeat(`"`+prose[:40]+`", `, 30)},
		{"pattern", `{"type":"string","pattern":"^[A-Za-z ]{1,200}$"}`, `"` + prose + `"`},
	} {
		b.Run(c.name, func(b *testing.B) {
			ids := tok.Encode(nil, c.text, tokenizer.Options{})
			for b.Loop() {
				m, _ := NewMatcher(compile(b, c.schema), v)
				if err := follow(b, m, ids); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*len(ids)), "µs/token")
		})
	}
}
