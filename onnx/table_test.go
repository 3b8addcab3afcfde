package onnx_test

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/heddle/heddle/onnx/internal/ops"
)

var updateFlag = flag.Bool("update", false, "rewrite the table of operators in docs/onnx.md")

func operatorTable() string {
	var restricted strings.Builder
	domains := map[string][]string{}
	for _, op := range ops.All() {
		domain, name := "standard", op.Name
		if own, ok := strings.CutPrefix(name, "com.microsoft."); ok {
			domain, name = "`com.microsoft`", own
		}
		domains[domain] = append(domains[domain], name)
		if limits := op.Limits(); len(limits) > 0 {
			fmt.Fprintf(&restricted, "| %s | %s |\n", op.Name, strings.Join(limits, "; "))
		}
	}
	table := fmt.Sprintf("| Domain | Operators, up to opset %d |\n| --- | --- |\n", ops.MaxOpset)
	for _, domain := range []string{"standard", "`com.microsoft`"} {
		table += fmt.Sprintf("| %s | %s |\n", domain, strings.Join(domains[domain], ", "))
	}
	return table + "\n| Operator | Restrictions |\n| --- | --- |\n" + restricted.String()
}

func TestTheDocsListTheOperators(t *testing.T) {
	const path, marker = "../docs/onnx.md", "<!-- The rest is written by: go test ./onnx -run Docs -update -->\n\n"
	page := strings.ReplaceAll(string(must(os.ReadFile(path))), "\r\n", "\n")
	before, _, _ := strings.Cut(page, marker)
	want := before + marker + operatorTable()
	if *updateFlag {
		if err := os.WriteFile(path, []byte(want), 0o666); err != nil {
			t.Fatal(err)
		}
	} else if page != want {
		t.Errorf("%s is out of date: run this test with -update", path)
	}
}
