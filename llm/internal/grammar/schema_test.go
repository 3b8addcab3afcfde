package grammar

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"pgregory.net/rapid"
)

// Each schema comes with texts that it must allow and texts that it must not, one a line.
var schemas = []struct{ schema, good, bad string }{
	{`true`, `null
		-1.5e-3
		{"a": [1, {"b":"\u00e9\ud83d\ude00\n"}], "c": true}`, `01
		[1,]
		"\ud83d"
		"\x"
		nul`},
	{`{"type":["string","null"],"minLength":2,"maxLength":3}`, `"é😀"
		"\n\"a"
		null`, `"é"
		"abcd"
		1`},
	{`{"type":"string","maxLength":40,"title":"t","x-vendor":1}`, `""`, "\"\xff\"\n\"\xed\xa0\x80\"\n\"\xc0\x80\"\n\"\t\""},
	{`{"type":"integer","minimum":-12,"exclusiveMaximum":100.5}`, "-12\n0\n100", "-13\n101\n-0\n007\n1.5"},
	{`{"type":"number","exclusiveMinimum":0,"maximum":1}`, "1\n1.0\n0.001", "0\n0.0\n1.01\n-1\n1.\n1e1"},
	{`{"type":"number","minimum":-1e400,"maximum":-2.5e-12}`, "-0.0000000000025\n-99", "0\n-0.000000000002"},
	{`{"enum":["a",1,null,{"b":[2]},"too long"],"type":["string","object"],"maxLength":3}`, "\"a\"\n{\"b\":[2]}", "1\n\"too long\"\n\"b\""},
	{`{"const":"<\"é>"}`, `"<\"é>"`, `"é"`},
	{`{"type":"object","properties":{"z":{"type":"boolean"},"a":{"const":1},"m":{"const":2},"no":false},"required":["a"],"additionalProperties":false}`,
		`{"a":1}
		{ "z": true, "a": 1, "m": 2 }`, `{}
		{"z":true}
		{"a":1,"z":true}
		{"a":1,"no":1}
		{,"a":1}`},
	{`{"type":"object","properties":{"a":{},"b":{}}}`, "{}\n{\"b\":1}", `{"a":1,}`},
	{`{"type":"object","additionalProperties":{"type":"integer"}}`, `{"x":1,"y":2}`, `{"x":"1"}`},
	{`{"type":"object","required":["a"],"additionalProperties":{"type":"null"}}`, `{"a":null}`, `{"a":1}`},
	{`{"type":"array","items":{"type":"boolean"},"minItems":2,"maxItems":3}`, "[true,false]\n[true, true, true]", "[]\n[true]\n[true,true,true,true]"},
	{`{"type":"array","prefixItems":[{"const":1},{"const":2},{"const":3}],"items":false,"minItems":2}`, "[1,2]\n[1,2,3]", "[1]\n[1,2,3,4]\n[2,1]"},
	{`{"type":"array","maxItems":0}`, "[]", "[1]"},
	{`{"$ref":"#/$defs/a~1b","$defs":{"a/b":{"type":"object","properties":{"kids":{"type":"array","items":{"$ref":"#/$defs/a~1b"},"maxItems":2}},"required":["kids"]}}}`,
		`{"kids":[{"kids":[]},{"kids":[{"kids":[]}]}]}`, `{"kids":[{}]}`},
	{`{"type":"object","properties":{"next":{"anyOf":[{"$ref":"#"},{"type":"null"}]}},"required":["next"]}`, `{"next":{"next":null}}`, `{"next":1}`},
	{`{"allOf":[{"type":"object","properties":{"a":{"minimum":1}}},{"properties":{"a":{"type":"integer","maximum":2},"b":{"const":0}},"required":["a"]}]}`,
		`{"a":2,"b":0}`, "{\"a\":0}\n{\"a\":3}"},
	{`{"type":"integer","maximum":20,"anyOf":[{"maximum":2,"minimum":0},{"minimum":19}]}`, "2\n19", "3\n21"},
	{`{"oneOf":[{"type":"null"},{"type":"object","properties":{"k":{"const":"a"}},"required":["k"]},{"type":"object","properties":{"k":{"const":"b"},"n":{"type":"integer"}},"required":["k"]}]}`,
		"null\n{\"k\":\"b\",\"n\":1}", `{"k":"c"}`},
	{`{"type":"string","pattern":"^[A-Zα-ω]{2}-\\d+(\"|\\\\|\\t)?$"}`, "\"Aβ-12\"\n\"AB-1\\\"\"\n\"AB-1\\t\"", "\"A-1\"\n\"AB-1x\""},
	{`{"type":"string","pattern":"(?i)ab|c[^a-y]"}`, "\"xABx\"\n\"c😀\"", `"ca"`},
	{`{"type":"string","pattern":"^#[a-f]+$","minLength":3,"maxLength":4}`, `"#abc"`, "\"#a\"\n\"#abcd\""},
	{`{"type":"string","format":"date-time"}`, `"2024-02-29T23:59:00.5+01:00"`, "\"2023-02-29T00:00:00Z\"\n\"2024-04-31T00:00:00Z\""},
	{`{"type":"string","format":"email","maxLength":254}`, `"ada.l@example.org"`, `"ada"`},
	{`{"type":"string","format":"ipv4"}`, `"10.0.0.255"`, `"10.0.0.256"`},
	{`{"type":"string","format":"ipv6"}`, "\"::1\"\n\"2001:db8::8:1\"", `"1::2::3"`},
	{`{"type":"string","format":"uri","minLength":14,"maxLength":30}`, `"http://localhost:8080/a?b#c"`, "\"http://a.de\"\n\"s3://bucket/key\""},
	{`{"type":"string","format":"uri","pattern":"^s3://"}`, `"s3://bucket/key"`, `"s3://a b"`},
	{`{"type":"string","format":"email","pattern":"@example\\.org$","maxLength":14}`, `"ab@example.org"`, "\"abc@example.org\"\n\"a@example.com\""},
	{`{"type":"string","format":"unheard-of","label":"x","pattern":"a+b+","maxLength":3}`, "\"xab\"\n\"abb\"", "\"xxab\"\n\"ba\""},
	{`{"type":"string","pattern":"^(?:[a-z]{4})*$","minLength":5,"maxLength":11}`, `"abcdefgh"`, "\"abcd\"\n\"abcdefghijkl\""},
	{`{"type":"string","pattern":"^(\\S+\\s*){1,3}$"}`, `"a  bb c "`, "\"a b c d\"\n\"a\u00a0\""},
	{`{"type":"string","nullable":true,"description":null}`, "null\n\"\"", "1"},
	{`{"type":"integer","multipleOf":7,"minimum":-20,"exclusiveMaximum":700}`, "-14\n0\n693", "700\n15\n-21"},
	{`{"type":"integer","allOf":[{"multipleOf":86400},{"multipleOf":3.5}]}`, "604800", "86400"},
	{`{"type":"number","multipleOf":0.25,"exclusiveMinimum":0}`, "0.25\n1.5\n1.50\n2", "0\n0.2\n0.3"},
	{`{"type":"array","items":{"enum":["red","re","blue"]},"uniqueItems":true}`, "[]\n[\"blue\",\"re\", \"red\"]", "[\"re\",\"re\"]\n[\"red\",\"blue\",\"red\"]"},
	{`{"type":"array","items":{"type":"integer","minimum":8,"maximum":12},"uniqueItems":true,"minItems":5}`, "[12,8,10,9,11]", "[8,9,10,11]\n[8,9,10,11,11]"},
	{`{"type":"array","items":{"type":"number"},"uniqueItems":true,"maxItems":3}`, "[1,1.5,12]\n[0.01,0.1,0]", "[1,1.0]\n[0,-0]\n[1,1e0]\n[1,2,3,4]"},
	{`{"type":"array","items":{"type":"string"},"uniqueItems":true,"minItems":2}`, `["b","a","ab","","\n"]`, "[\"a\",\"a\"]\n[\"a\",\"\\u0061\"]"},
	{`{"type":"array","uniqueItems":true,"minItems":5,"items":{"type":"array","items":{"type":"boolean"},"uniqueItems":true}}`,
		`[[true, false],[],[false],[false, true],[true]]`, `[[true, false],[],[false],[true, true],[true]]`},
	{`{"type":"array","uniqueItems":true,"maxItems":9,"items":{"type":"object","properties":{"b":{"enum":[1,1.0,2]},"a":{"type":"null"}}}}`,
		`[{"b": 1},{},{"a": null, "b": 1}]`, "[{\"b\": 1},{\"b\":1}]\n[{\"b\": 1},{\"b\": 1.0}]"},
	{`{"type":"object","propertyNames":{"pattern":"^x\\d$"},"additionalProperties":{"type":"null"}}`, `{"x1":null, "x2":null}`, `{"y":null}`},
	{`{"type":"object","propertyNames":{"enum":["a","b"]},"additionalProperties":{"const":1}}`, `{"b":1,"a":1}`, "{\"c\":1}\n{\"a\":1,\"a\":1}"},
	{`{"type":"object","propertyNames":{"maxLength":1},"properties":{"a":{"const":1},"bb":{"const":1}}}`, `{"a":1}`, `{"bb":1}`},
	{`{"type":"object","minProperties":2,"maxProperties":3,"additionalProperties":{"const":1}}`, `{"a":1,"ab":1}`, "{\"a\":1}\n{\"a\":1,\"a\":1}"},
	{`{"type":"object","minProperties":1,"maxProperties":2,"properties":{"a":{"const":1},"b":{"const":1},"c":{"const":1}}}`,
		"{\"c\":1}\n{\"a\":1,\"c\":1}", "{}\n{\"a\":1,\"b\":1,\"c\":1}"},
	{`{"type":"object","patternProperties":{"^a":{"type":"null"},"z$":{"type":"boolean"}},"additionalProperties":{"const":1}}`,
		`{"ab":null,"bz":true,"b":1}`, "{\"ab\":1}\n{\"az\":null}"},
	{`{"type":"object","properties":{"a":{"not":{}},"b":{"const":1}}}`, `{"b":1}`, `{"a":1}`},
	{`{"discriminator":{"propertyName":"k"},"oneOf":[{"type":"object","properties":{"k":{"const":1}}},{"type":"object","properties":{"k":{"const":2}}}]}`, `{"k":2}`, `{}`},
	{`{"type":"object","oneOf":[{"properties":{"a":{"const":1}},"required":["a"]},{"properties":{"b":{"const":1}},"required":["b"]}]}`, `{"b":1}`, `{"a":1,"b":1}`},
	// The validator reads none of these older forms.
	{`{"type":"object","properties":[],"required":null}`, `{}`, `{"a":1}`},
	{`{"type":"object","properties":{"a":{"type":"number","minimum":0,"exclusiveMinimum":true,"required":true}}}`, `{"a":1}`, "{}\n{\"a\":0}"},
	{`{"type":"array","items":[{"const":1}],"additionalItems":{"const":2}}`, `[1,2,2]`, `[1,1]`},
}

func compile(t testing.TB, schema string) *Rule {
	t.Helper()
	rule, err := new(Compiler).Value([]byte(schema))
	if err != nil {
		t.Fatalf("%s: %v", schema, err)
	}
	return rule
}

func matches(rule *Rule, text string) bool {
	a, start := newAutomaton(rule)
	end := a.advance(start, []byte(text), 0)
	return a.states[end].complete
}

func TestSchemas(t *testing.T) {
	for _, c := range schemas {
		rule := compile(t, "\uFEFF"+strings.ReplaceAll(c.schema, `,"`, ",\r\n\"")+"\r\n")
		for want, texts := range map[bool]string{true: c.good, false: c.bad} {
			for text := range strings.Lines(texts) {
				if text = strings.Trim(text, "\t\n"); matches(rule, text) != want {
					t.Errorf("%s: %s is allowed: %v", c.schema, text, !want)
				}
			}
		}
	}
	if !matches(compile(t, `{"pattern":"^[\\u4e00-\\u4e09]\\u0041\\u0042\\u0043$"}`), `"三ABC"`) {
		t.Error(`\u in a pattern is misread`)
	}
}

func TestPatternIsPlainText(t *testing.T) {
	rule, err := new(Compiler).Pattern(`"\d+"\n|<a>`)
	if err != nil || !matches(rule, "\"12\"\n") || !matches(rule, "<a>") || matches(rule, "<a>b") {
		t.Errorf("the rule is wrong, or the error is %v", err)
	}
}

// A wanderer makes random texts of a rule.
type wanderer struct {
	*automaton
	root   *Rule
	random *rand.Rand
}

func newWanderer(rule *Rule, random *rand.Rand) wanderer {
	a, _ := newAutomaton(rule)
	return wanderer{a, rule, random}
}

// wander returns a text, or false if it has found no end in time.
func (a wanderer) wander(t *testing.T) (text []byte, ended bool) {
	at, random := a.start(a.root), a.random
	for range 2000 {
		s := a.states[at]
		if len(s.threads) == 0 && !s.complete {
			t.Fatalf("%q is a dead end", text)
		} else if s.complete && random.IntN(1+len(s.threads)) == 0 {
			return text, true
		}
		thread := s.threads[random.IntN(len(s.threads))]
		for _, f := range s.threads { // chance alone seldom ends a pattern such as .*\.go$
			if len(text) > 60 && random.IntN(4) > 0 && distance(f) < distance(thread) {
				thread = f
			}
		}
		set, b := thread.rule.bytes, byte(random.Uint32())
		for !set.has(b) {
			b = byte(random.Uint32())
		}
		text = append(text, b)
		at = a.compact(a.step(at, text))
	}
	return nil, false
}

// distance returns how far a thread's byte leaves it from the end of a pattern.
func distance(f *frame) int {
	if f.next == nil || f.next.rule == nil || f.next.rule.kind != ruleState {
		return Unbounded
	}
	return f.next.rule.min
}

// checkTexts has an independent validator judge n random texts, and returns how many came to an end.
func checkTexts(t *testing.T, schema string, rule *Rule, n int) (ended int) {
	var s jsonschema.Schema
	schema = strings.Replace(schema, `"type":"string","nullable":true`, `"type":["string","null"]`, 1)
	if json.Unmarshal([]byte(schema), &s) != nil || s.ItemsArray != nil {
		return n
	}
	resolved, err := s.Resolve(nil)
	if err != nil {
		return n
	}
	w := newWanderer(rule, rand.New(rand.NewPCG(1, 2)))
	for range n {
		text, ok := w.wander(t)
		if !ok {
			continue
		}
		ended++
		var v any
		if err := json.Unmarshal(text, &v); err != nil {
			t.Fatalf("%s: %q: %v", schema, text, err)
		}
		if err := resolved.Validate(v); err != nil {
			t.Fatalf("%s: %s: %v", schema, text, err)
		}
	}
	return ended
}

func TestEveryTextValidates(t *testing.T) {
	for _, c := range schemas {
		schema := strings.Replace(c.schema, "1e400", "1e300", 1) // which the validator can read
		if ended := checkTexts(t, schema, compile(t, schema), 100); ended < 50 {
			t.Errorf("%s: only %d texts ended", schema, ended)
		}
	}
}

func TestNumberRangesAreExact(t *testing.T) {
	hundredths := rapid.IntRange(-12000, 12000)
	decimal := func(n int) string { return fmt.Sprint(float64(n) / 100) }
	rapid.Check(t, func(t *rapid.T) {
		low, high := hundredths.Draw(t, "low"), hundredths.Draw(t, "high")
		kind := rapid.SampledFrom([]string{"integer", "number"}).Draw(t, "type")
		step := rapid.SampledFrom([]int{0, 0, 1, 25, 30, 700}).Draw(t, "step")
		schema := fmt.Appendf(nil, `{"type":%q,"exclusiveMinimum":%s,"maximum":%s`, kind, decimal(low), decimal(high))
		if step > 0 {
			schema = fmt.Appendf(schema, `,"multipleOf":%s`, decimal(step))
		}
		rule, _ := new(Compiler).Value(append(schema, '}'))
		step = max(step, 1)
		for _, n := range []int{low, low + 1, high, high + 1, 0, low / 100 * 100, high / 100 * 100, low / step * step, high / step * step, hundredths.Draw(t, "n")} {
			if want := low < n && n <= high && n%step == 0 && (kind == "number" || n%100 == 0); matches(rule, decimal(n)) != want {
				t.Fatalf("%s is allowed: %v", decimal(n), !want)
			}
		}
	})
}

func TestBadSchemas(t *testing.T) {
	chain := `{"$ref":"#/$defs/0","$defs":{`
	for i := range 1000 {
		chain += fmt.Sprintf(`"%d":{"$ref":"#/$defs/%d"},`, i, i+1)
	}
	for schema, want := range map[string]string{
		`{`:                              "unexpected end",
		`[]`:                             "must be an object",
		`{"properties":{"a":{"if":{}}}}`: `#/properties/a: the keyword "if" is not supported`,
		`{"not":{"const":1}}`:            `"not" is not supported`,
		`{"uniqueItems":true,"prefixItems":[{}]}`: "not supported with prefixItems",
		`{"multipleOf":0}`:                        "greater than 0",
		`{"items":{"$id":"a","$ref":"#"}}`:        "that has an $id",
		`{"type":"text"}`:                         "is not a type",
		`{"maxLength":-1}`:                        "whole number",
		`{"required":"a"}`:                        "wrong type",
		`{"$ref":"other.json"}`:                   "must begin with #/",
		`{"$ref":"#/a"}`:                          "leads nowhere",
		`{"pattern":"(?<=a)"}`:                    "look-behind is not supported",
		`{"items":{"pattern":"a.{30}$"}}`:         "#/items: the pattern a.{30}$ is refused: it takes too many steps",
		`{"items":{"multipleOf":1000003}}`:        "#/items: the schema is too complex",
		`{"type":"array","items":{"type":"boolean"},"uniqueItems":true,"minItems":3}`:                           "no value",
		`{"type":"object","required":["a"],"properties":{"a":{"type":"string","pattern":"a","format":"date"}}}`: "#/properties/a: no value",
		`{"oneOf":[{"type":"integer"},{"type":"number"}]}`:                                                      "use anyOf",
		`false`:       "no value",
		`{"enum":[]}`: "no value",
		`{"type":"integer","minimum":0.2,"maximum":0.8}`:                 "no value",
		chain + `"1000":{}}}`:                                            "nested more than",
		`{"allOf":[` + strings.Repeat(`{"anyOf":[{},{}]},`, 60) + `{}]}`: "too complex",
		strings.Repeat(" ", maxSchemaBytes+1):                            "over the limit",
	} {
		if _, err := new(Compiler).Value([]byte(schema)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.100s: got %v, want an error with %q", schema, err, want)
		}
	}
}

func TestSchemasShareTheLimitOnEffort(t *testing.T) {
	var c Compiler
	costly := []byte(`{"type":"null","allOf":[` + strings.Repeat(`{"anyOf":[{},{}]},`, 11) + `{}]}`)
	for i := range 100 {
		if _, err := c.Value(costly); err != nil && i > 0 && strings.Contains(err.Error(), "too complex") {
			return
		}
	}
	t.Error("a hundred costly schemas were compiled, or not even one")
}

func FuzzSchema(f *testing.F) {
	for _, c := range schemas {
		f.Add(c.schema)
	}
	f.Fuzz(func(t *testing.T, schema string) {
		rule, err := new(Compiler).Value([]byte(schema))
		if err != nil {
			return
		}
		if strings.Contains(schema, "$ref") { // the validator follows a cycle for ever
			newWanderer(rule, rand.New(rand.NewPCG(1, 2))).wander(t)
		} else {
			checkTexts(t, schema, rule, 3)
		}
	})
}
