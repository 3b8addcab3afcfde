package grammar

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/heddle/heddle/internal/testenv"
)

// Each field type of zod and pydantic compiles in every notation, and Python's jsonschema takes 500 texts of it.
func TestFieldsAsToolsWriteThem(t *testing.T) {
	table, err := os.ReadFile("testdata/fields.tsv")
	if err != nil {
		t.Fatal(err)
	}
	var cases bytes.Buffer
	for line := range strings.Lines(string(table)) {
		name, schema, ok := strings.Cut(line, "\t")
		if !ok {
			continue
		}
		for _, n := range []*Notation{Elements{KeyOpen: "<p=", KeyClose: ">", Padding: "\n", Close: "</p>"}.Notation(), Gemma, Python} {
			if _, err := new(Compiler).Object([]byte(schema), n); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
		var texts []string
		failures := 0
		for w := newWanderer(compile(t, schema), rand.New(rand.NewPCG(1, 2))); len(texts) < 500; {
			if text, ended := w.wander(t); ended {
				texts = append(texts, string(text))
			} else if failures++; failures > 5000 {
				t.Fatalf("%s: only %d texts ended", name, len(texts))
			}
		}
		if !strings.Contains(schema, `\\p{`) { // which Python cannot read
			_ = json.NewEncoder(&cases).Encode(map[string]any{"Name": name, "Schema": schema, "Texts": texts})
		}
	}
	validator := exec.Command(testenv.Python(t), "testdata/validate.py")
	validator.Stdin = &cases
	if out, err := validator.CombinedOutput(); err != nil || len(out) > 0 {
		t.Errorf("%v: %.3000s", err, out)
	}
}
