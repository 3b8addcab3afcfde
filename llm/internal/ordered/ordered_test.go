package ordered

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestParse(t *testing.T) {
	got, err := Parse([]byte("\uFEFF{\"b\": 1,\r\n\"a\": [null, {}, true], \"b\": 1.50}"))
	want := Object{{"b", json.Number("1.50")}, {"a", []any{nil, Object{}, true}}}
	if diff := cmp.Diff(any(want), got); diff != "" || err != nil {
		t.Error(diff, err)
	}
	for _, bad := range []string{"", "{", "1 2", `{"a"}`, strings.Repeat("[", MaxDepth+1) + strings.Repeat("]", MaxDepth+1)} {
		if _, err := Parse([]byte(bad)); err == nil {
			t.Errorf("%.20q was accepted", bad)
		}
	}
}
