package pattern

import (
	"strings"
	"testing"

	"github.com/dlclark/regexp2/v2"
	"pgregory.net/rapid"
)

const ample = 1 << 22

func patterns(depth int) *rapid.Generator[string] {
	return rapid.Custom(func(t *rapid.T) (p string) {
		for range rapid.IntRange(1, 3).Draw(t, "atoms") {
			atom := rapid.SampledFrom([]string{"a", "b", ".", "[^a]", `\s`, `\S`, `\w`, "^", "$", `\b`, "(?:", "(?:", "(?=", "(?!"}).Draw(t, "atom")
			repeats := !strings.ContainsAny(atom, "$=!") && atom != "^" && atom != `\b`
			if atom[0] == '(' && depth == 0 {
				atom += "a|)"
			} else if atom[0] == '(' {
				atom += strings.Join(rapid.SliceOfN(patterns(depth-1), 1, 2).Draw(t, "branches"), "|") + ")"
			}
			if p += atom; repeats {
				p += rapid.SampledFrom([]string{"", "", "*", "+", "?", "{2}", "{1,3}", "{0,2}?", "{2,}"}).Draw(t, "repeat")
			}
		}
		return p
	})
}

func TestAgreesWithABacktrackingMatcher(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		both := rapid.SliceOfN(patterns(1), 1, 2).Draw(t, "patterns")
		dfa, _, err := Compile(both, ample/16)
		if err == ErrTooCostly {
			t.Skip()
		} else if err != nil {
			t.Fatal(err)
		}
		for _, text := range rapid.SliceOfN(rapid.StringOfN(rapid.RuneFrom([]rune("ab -")), 0, 7, -1), 30, 30).Draw(t, "texts") {
			want := true
			for _, p := range both {
				matched, _ := regexp2.MustCompile(p, regexp2.ECMAScript).MatchString(text)
				want = want && matched
			}
			if dfa.Matches(text) != want {
				t.Fatalf("%q matches: %v", text, !want)
			}
		}
	})
}

var cases = []struct{ pattern, good, bad string }{
	{`^\u{1F600}\ud83d\ude00[\u4e00-\u4e09]\x41\/$`, "😀😀三A/", "😀😀上A/"},
	{`^(?<year>\d{4})[[\]]{,2}$`, "2024[{,2}", "2024["},
	{`^\p{Script=Greek}(?i:k)k$`, "αKk", "αKK"},
	{`^.{0,5000}$`, strings.Repeat("é", 5000), strings.Repeat("é", 5001)},
	{`^\p{Extended_Pictographic}+$`, "😀🚀", "a"},
	{`^[\w\u4e00-\u9fa5]+[\s\S]$`, "a三\u00a0", "é "},
	// Validators disagree on these characters.
	{`^\S$`, "é", "\u00a0"},
	{`^[^\d]$`, "é", "٣"},
	{`^\W$`, "€", "é"},
	{`^(?!.*\s)`, "é", "\u3000"},
}

func TestSyntax(t *testing.T) {
	for _, c := range cases {
		dfa, _, err := Compile([]string{c.pattern}, ample)
		if err != nil || !dfa.Matches(c.good) || dfa.Matches(c.bad) {
			t.Errorf("%s: good %v, bad %v, error %v", c.pattern, dfa.Matches(c.good), dfa.Matches(c.bad), err)
		}
	}
	for pattern, want := range map[string]string{
		`(a`: "has no )", `a)`: "has no (", `a{3,2}`: "counts down", `(a)\1`: "back-references", `*`: "repetition", `[a`: "missing closing ]",
		`\`: "missing closing ]", `[^\p{Emoji}]`: "invalid character class", strings.Repeat("(", 101): "nested", `(a?){999999999}`: "too many steps",
	} {
		if _, _, err := Compile([]string{pattern}, ample/16); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", pattern, err, want)
		}
	}
}

func FuzzCompile(f *testing.F) {
	for _, c := range cases {
		f.Add(c.pattern)
	}
	f.Fuzz(func(t *testing.T, pattern string) {
		dfa, _, _ := Compile([]string{pattern}, ample/16)
		for _, s := range dfa {
			if s.Distance > 0 && len(s.Edges) == 0 {
				t.Fatal("a state is a dead end")
			}
		}
	})
}
