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
	end := a.advance(start, text)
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

// wander returns a random text of the rule, or false if it has found no end in time.
func wander(t *testing.T, rule *Rule, random *rand.Rand) (text []byte, ended bool) {
	a, at := newAutomaton(rule)
	for range 2000 {
		s := a.states[at]
		if a.exhausted() {
			break
		} else if len(s.threads) == 0 && !s.complete {
			t.Fatalf("%q is a dead end", text)
		} else if s.complete && random.IntN(1+len(s.threads)) == 0 {
			return text, true
		}
		set, b := s.threads[random.IntN(len(s.threads))].rule.bytes, byte(random.Uint32())
		for !set.has(b) {
			b++
		}
		a.work = 0
		text, at = append(text, b), a.compact(a.step(at, b))
	}
	return nil, false
}

// checkTexts has an independent validator judge n random texts, and returns how many came to an end.
func checkTexts(t *testing.T, schema string, rule *Rule, n int) (ended int) {
	var s jsonschema.Schema
	if json.Unmarshal([]byte(schema), &s) != nil {
		return n
	}
	resolved, err := s.Resolve(nil)
	if err != nil {
		return n
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range n {
		text, ok := wander(t, rule, random)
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
		rule, _ := new(Compiler).Value(fmt.Appendf(nil, `{"type":%q,"exclusiveMinimum":%s,"maximum":%s}`, kind, decimal(low), decimal(high)))
		for _, n := range []int{low, low + 1, high, high + 1, 0, low / 100 * 100, high / 100 * 100, hundredths.Draw(t, "n")} {
			if want := low < n && n <= high && (kind == "number" || n%100 == 0); matches(rule, decimal(n)) != want {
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
		`{`:                                "unexpected end",
		`[]`:                               "must be an object",
		`{"properties":{"a":{"not":{}}}}`:  `#/properties/a: the keyword "not" is not supported`,
		`{"uniqueItems":true}`:             `"uniqueItems" is not supported`,
		`{"multipleOf":2}`:                 `"multipleOf" is not supported`,
		`{"format":"iri"}`:                 `format "iri" is not supported`,
		`{"type":"text"}`:                  "is not a type",
		`{"maxLength":-1}`:                 "whole number",
		`{"required":"a"}`:                 "wrong type",
		`{"$ref":"other.json"}`:            "must begin with #/",
		`{"$ref":"#/a"}`:                   "leads nowhere",
		`{"pattern":"(?=a)"}`:              "pattern is not supported",
		`{"pattern":"a\\bc"}`:              "at this place",
		`{"pattern":"a","format":"date"}`:  "more than one pattern",
		`{"pattern":"a+b+","maxLength":3}`: "not supported with this pattern",
		`{"oneOf":[{"type":"integer"},{"type":"number"}]}`: "use anyOf",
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
			wander(t, rule, rand.New(rand.NewPCG(1, 2)))
		} else {
			checkTexts(t, schema, rule, 3)
		}
	})
}
