package goschema

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/big"
	"math/rand/v2"
	"net"
	"net/netip"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/jsonschema-go/jsonschema"
	"github.com/heddle/heddle/llm/internal/grammar"
)

type uuid [16]byte

func (u uuid) MarshalText() ([]byte, error) {
	return fmt.Appendf(nil, "%x-%x-%x-%x-%x", u[:4], u[4:6], u[6:8], u[8:10], u[10:]), nil
}

func (u *uuid) UnmarshalText(text []byte) error {
	if len(text) != 36 {
		return fmt.Errorf("%q is no UUID", text)
	}
	_, err := hex.Decode(u[:], []byte(strings.ReplaceAll(string(text), "-", "")))
	return err
}

type colour string

func (colour) JSONSchema() json.RawMessage { return json.RawMessage(`{"enum":["red","green"]}`) }

type tree struct {
	Kids []tree `json:"kids,omitempty"`
	Next *tree  `json:"next,omitempty"`
}

type list []list

type left struct{ Clash, Left, Hidden int8 }

type right struct {
	Clash  string
	Tagged bool `json:"Left"`
}

type embedding struct {
	left
	right
	*tree
	Hidden  bool
	Skipped chan int `json:"-"`
	//lint:ignore SA5008 encoding/json names this field "-", and so must the schema.
	Dash bool `json:"-,"`
}

type quotedScalars struct {
	A int8    `json:",string"`
	B *uint64 `json:",string"`
	C float32 `json:",string"`
	D bool    `json:",string"`
	E string  `json:",string"`
	//lint:ignore SA5008 encoding/json ignores the option here, and so must the schema.
	F []int         `json:",string"`
	G time.Duration `json:",string"`
	H int           `json:",string" enum:"1,2"`
}

type choices struct {
	Size   string        `enum:"small, large,3" jsonschema:"How big"`
	Stars  *uint8        `enum:"1,3,5"`
	Levels []string      `enum:"low,high"`
	Log    slog.Level    `enum:"WARN"`
	Wait   time.Duration `jsonschema:"How long"`
}

var values = []any{
	time.Unix(1e9, 5e8).UTC(), uuid{1}, netip.MustParseAddr("2001:db8::1"), net.IPv4(10, 0, 0, 1), netip.MustParsePrefix("10.0.0.0/8"),
	netip.MustParseAddrPort("[::1]:65535"), json.RawMessage(`{"a":[1]}`), json.Number("1.5"), big.NewInt(7), big.NewFloat(1.5), big.NewRat(1, 3),
	slog.LevelWarn, time.Second, []byte("bytes"), [2]uint8{0, 255}, float32(1.5), uint64(1), int16(-32768), struct{ time.Time }{time.Unix(1e9, 0).UTC()},
	map[int8]bool{-128: true, 127: false}, map[uuid]*time.Duration{{}: nil}, map[netip.Addr]any{netip.IPv6Loopback(): 1}, map[colour]colour{"red": "green"},
	tree{Kids: []tree{{}}, Next: &tree{}}, []*tree{{}}, list{{}}, embedding{}, quotedScalars{E: `a"`, H: 2}, choices{Size: "3", Log: slog.LevelWarn},
}

// sample returns a random text of a rule, byte by byte, or nil if it runs on.
func sample(rule *grammar.Rule, random *rand.Rand) (text []byte) {
	m, _ := grammar.NewMatcher(rule, bytes)
	for range 1000 {
		set, _ := m.Allowed()
		var allowed []int32
		for id := range int32(257) {
			if set[id/64]>>(id%64)&1 == 0 {
				continue
			}
			if allowed = append(allowed, id); strings.ContainsRune(`"]}`, id) && random.IntN(4) == 0 {
				allowed = []int32{id}
				break
			}
		}
		id := allowed[random.IntN(len(allowed))]
		if id == 256 {
			return text
		}
		m.Accept(id)
		text = append(text, byte(id))
	}
	return nil
}

var bytes = grammar.NewVocabulary(257, func(id int32) string { return string([]byte{byte(id)}) }, func(id int32) bool { return id == 256 })

func TestWhatASchemaAdmitsDecodes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, v := range values {
		for o, unmarshal := range map[Options]func([]byte, any) error{{}: json.Unmarshal, {TextDurations: true}: Unmarshal} {
			schema, err := For(reflect.TypeOf(v), o)
			if err != nil {
				t.Fatal(err)
			}
			rule, err := new(grammar.Compiler).Value(schema)
			if err != nil {
				t.Fatalf("%T: %s: %v", v, schema, err)
			}
			ended := 0
			for range 100 {
				if text := sample(rule, random); text != nil {
					if ended++; unmarshal(text, reflect.New(reflect.TypeOf(v)).Interface()) != nil {
						t.Fatalf("%T: %s does not decode", v, text)
					}
				}
			}
			if ended < 25 {
				t.Errorf("%T: only %d texts ended", v, ended)
			}
		}
	}
}

func TestEncodedValuesValidate(t *testing.T) {
	for _, v := range values {
		text, _ := For(reflect.TypeOf(v), Options{})
		var schema jsonschema.Schema
		var decoded any
		encoded, _ := json.Marshal(v)
		if err := json.Unmarshal(text, &schema); err != nil || json.Unmarshal(encoded, &decoded) != nil {
			t.Fatalf("%T: %v", v, err)
		}
		resolved, err := schema.Resolve(nil)
		if err == nil {
			err = resolved.Validate(decoded)
		}
		if err != nil {
			t.Errorf("%s under %s: %v", encoded, text, err)
		}
	}
}

func TestTags(t *testing.T) {
	got, _ := For(reflect.TypeFor[choices](), Options{})
	for _, want := range []string{
		`"Size":{"enum":["small","large","3"],"description":"How big"}`, `{"enum":[1,3,5]}`, `"items":{"enum":["low","high"]}`, `"How long (In nanoseconds`,
	} {
		if !strings.Contains(string(got), want) {
			t.Errorf("%s lacks %s", got, want)
		}
	}
}

func TestDurationsMayBeText(t *testing.T) {
	type timeouts struct {
		Name  string
		One   *time.Duration
		Named map[string][]time.Duration
	}
	var got timeouts
	want := timeouts{"1s", new(30 * time.Second), map[string][]time.Duration{"a": {90 * time.Minute, 7}}}
	if err := Unmarshal([]byte(`{"Name":"1s","One":"30s","Named":{"a":["1h30m",7]}}`), &got); err != nil || !cmp.Equal(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestUpToIsExact(t *testing.T) {
	for _, n := range []uint64{10, 32, 127, 128, 1000} {
		pattern := regexp.MustCompile("^" + upTo(n) + "$")
		for i := range 11 * n {
			if pattern.MatchString(fmt.Sprint(i)) != (i <= n) {
				t.Fatalf("%s is wrong for %d", pattern, i)
			}
		}
	}
}

func TestUndecodableTypesAreRefused(t *testing.T) {
	for want, v := range map[string]any{
		"field C: encoding/json cannot decode a chan int": struct{ C chan int }{},
		"the keys of a map[float64]int":                   map[float64]int{},
		"cannot decode a fmt.Stringer":                    []fmt.Stringer{},
		`"300" of the enum tag is no uint8`: struct {
			N uint8 `enum:"1,300"`
		}{},
	} {
		if _, err := For(reflect.TypeOf(v), Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestAPromptGetsNoLongPatterns(t *testing.T) {
	type counts struct {
		Pattern []*int `json:"pattern"`
		Total   *int   `json:"total,string"`
	}
	schema, err := For(reflect.TypeFor[counts](), Options{})
	if err != nil {
		t.Fatal(err)
	}
	const want = `{"type":"object","properties":{"pattern":{"type":["null","array"],"items":{"type":["null","integer"]}},` +
		`"total":{"type":["null","string"],"description":"An integer."}},"required":["pattern","total"],"additionalProperties":false}`
	if got, err := ForPrompt(schema); got != want || err != nil {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}
