package toolcall

import (
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/heddle/heddle/llm/internal/grammar"
)

// words is a vocabulary in which the first token ends a reply. Half of the others
// close something, so that a random walk soon ends, and tries each marker inside each string.
var words = func() []string {
	words := []string{""}
	for b := range 256 {
		words = append(words, string([]byte{byte(b)}))
	}
	for range 16 {
		words = append(words, `"`, "]", "}", ",", "\n", "<", "é", "1", grammar.GemmaQuote, "</parameter>", "\n</parameter>", ")", "'",
			"</function>", "</tool_call>", "<tool_call|>", harmonyEnd, "</think>", "<channel|>", "</arg_value>", "</｜DSML｜parameter>")
	}
	return words
}()

var vocabulary = grammar.NewVocabulary(len(words), func(id int32) string { return words[id] }, func(id int32) bool { return id == 0 })

// wander returns a random text of the rule, or false if it has found no end in time.
func wander(t *testing.T, rule *grammar.Rule, random *rand.Rand) (string, bool) {
	m, _ := grammar.NewMatcher(rule, vocabulary)
	var text strings.Builder
	for range 400 {
		set, err := m.Allowed()
		if err != nil {
			break
		} else if set[0]&1 != 0 {
			return string([]rune(text.String())), true
		}
		var choices []int32
		for id := range int32(len(words)) {
			if set[id/64]>>(id%64)&1 != 0 {
				choices = append(choices, id)
			}
		}
		if choices == nil {
			t.Fatalf("%q is a dead end", text.String())
		}
		id := choices[random.IntN(len(choices))]
		m.Accept(id)
		text.WriteString(words[id])
	}
	return "", false
}

// forced has a format of each kind.
var forced = []Options{hermes, llama, list, named, qwen, gemma, harmony, glm, python, dsml, kimi, command, {Format: find("minimax")}}

// force returns the arguments of a random call that the grammar allows, or nil if there is none.
func force(t *testing.T, o Options, schema string, random *rand.Rand) (arguments any) {
	rule, err := new(grammar.Compiler).Object([]byte(schema), o.Format.Notation)
	if err != nil {
		return nil
	}
	o.Tools = map[string][]byte{"f": []byte(schema)}
	reply, ok := wander(t, o.Rule(Shape{Tools: []Signature{{"f", rule}}}), random)
	if !ok {
		return nil
	}
	got := parse(t, o, reply, 3)
	decoder := json.NewDecoder(strings.NewReader(strings.TrimPrefix(got.calls, "f")))
	if decoder.UseNumber(); strings.TrimSpace(got.text) != "" || decoder.Decode(&arguments) != nil || decoder.More() {
		t.Fatalf("%s: %q became %q", schema, reply, got)
	}
	return arguments
}

var schemas = []string{
	`{"properties":{}}`,
	`{"additionalProperties":{"type":"integer"}}`,
	`{"properties":{"z":{"type":"string"},"A":{"type":"boolean"},"m":{"type":["string","null"]}},"required":["z"]}`,
	`{"properties":{"short":{"type":"string","minLength":1,"maxLength":3},"long":{"type":"string","minLength":2}},"required":["short","long"]}`,
	`{"properties":{"p":{"type":"string","pattern":"^[ -~]\\n\"\\d$"},"d":{"type":"string","format":"date"}},"required":["p"]}`,
	`{"properties":{"e":{"enum":["1","a\nb","</parameter>","<|\"|>",null,[true,"x"],{"k":{"b":1,"a":[]}},{}]},"n":{"type":"number","minimum":1,"maximum":2}},"required":["e"]}`,
	`{"properties":{"a: b":{"type":"array","items":{"type":"object","properties":{"s":{"type":"string"},"":{"type":"null"}}},"maxItems":2}},"required":["a: b"]}`,
	`{"properties":{"any":{"type":"object"},"self":{"$ref":"#"}},"type":"object"}`,
	`{"const":{"b":"1","a":[2]},"properties":{"b":{"type":"string"},"a":{}}}`,
}

func TestForcedCallsAreValid(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, schema := range schemas {
		var s jsonschema.Schema
		if err := json.Unmarshal([]byte(schema), &s); err != nil {
			t.Fatal(err)
		}
		resolved, err := s.Resolve(nil)
		if err != nil {
			t.Fatal(err)
		}
		for i, o := range forced {
			ended := 0
			for range 6 {
				if arguments := force(t, o, schema, random); arguments != nil {
					ended++
					data, _ := json.Marshal(arguments)
					if err := json.Unmarshal(data, &arguments); err != nil || resolved.Validate(arguments) != nil {
						t.Errorf("format %d, %s: %s: %v", i, schema, data, resolved.Validate(arguments))
					}
				}
			}
			if ended < 2 {
				t.Errorf("format %d, %s: only %d calls ended", i, schema, ended)
			}
		}
	}
}

// Whatever the schema, a reply that the grammar allows is read as one call.
func FuzzForcedCall(f *testing.F) {
	for _, schema := range schemas {
		for i := range forced {
			f.Add(uint8(i), uint64(i), schema)
		}
	}
	f.Fuzz(func(t *testing.T, format uint8, seed uint64, schema string) {
		force(t, forced[int(format)%len(forced)], schema, rand.New(rand.NewPCG(seed, 0)))
	})
}
