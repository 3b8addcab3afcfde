package grammar

import (
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/llm/internal/tokenizer"
)

func TestAGuideSpellsOutWhatIsForced(t *testing.T) {
	const schema = `{"type":"object","properties":{"first_name":{"type":"string"},"status":{"enum":["active","archived"]}},"required":["first_name","status"]}`
	for _, name := range []string{"llama-spm", "gpt-2"} {
		tok, v := load(t, name)
		bytesOf := func(text string) (ids []int32) {
			for _, b := range []byte(text) {
				id, _ := v.plain.longestPrefix([]byte{b})
				other, _ := v.others.longestPrefix([]byte{b})
				ids = append(ids, max(id, other))
			}
			return ids
		}
		for written, want := range map[string]string{
			``:                                   `{"first_name": "`,
			`{"first_name": "Al`:                 ``,
			`{"first_name": "Al"`:                `, "status": "a`,
			`{"first_name":"Al","status":"ar`:    `chived"}`,
			`{"first_name":"Al","status":"activ`: `e"}`,
		} {
			g := NewGuide(compile(t, schema), v)
			for _, id := range bytesOf(written) {
				g.Accept([]int32{id}, id%2 == 0)
			}
			g.Accept(nil, true)
			for range 2 { // what is only tried is forgotten
				var pieces []string
				for id, _ := g.Forced(); id >= 0 && g.Try(id); id, _ = g.Forced() {
					pieces = append(pieces, tok.Piece(id))
				}
				if got := strings.Join(pieces, ""); got != want || len(want) > 10 && len(pieces) > len(want)/2 {
					t.Errorf("%s: after %q come %q, want %q in long tokens", name, written, pieces, want)
				}
				g.Accept(nil, true)
			}
		}
		g := NewGuide(compile(t, schema), v)
		if slices.ContainsFunc(slices.Concat(bytesOf("["), tok.Ends(), tok.Encode(nil, "hello", tokenizer.Options{})), g.Try) {
			t.Errorf("%s: a token outside the grammar was allowed", name)
		}
	}
}
