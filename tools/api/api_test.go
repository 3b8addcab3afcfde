package api

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite api.txt")

const root, record = "../..", "../../api.txt"

func TestAPIIsAsRecorded(t *testing.T) {
	text, err := os.ReadFile(record)
	if err != nil {
		t.Fatal(err)
	}
	recorded := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	present := slices.Concat(declarations(t), flags(t))
	if !*update {
		for _, line := range missing(recorded, present) {
			t.Errorf("removed or changed; if a release documents it, CHANGELOG.md needs the upgrade step: %s", line)
		}
		for _, line := range missing(present, recorded) {
			t.Errorf("not recorded; run this test with -update: %s", line)
		}
		return
	}
	lines := slices.Compact(slices.Sorted(slices.Values(present)))
	if err := os.WriteFile(record, []byte(strings.Join(lines, "\n")+"\n"), 0o644); err != nil {
		t.Fatal(err)
	}
}

// missing returns the lines of want that are not in have.
func missing(want, have []string) []string {
	return slices.DeleteFunc(slices.Clone(want), func(line string) bool { return slices.Contains(have, line) })
}
