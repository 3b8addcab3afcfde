package manual

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"
)

// given declares what snippets take for granted.
const given = "testdata/given.go"

// elision is a line that stands for the handling of an error.
var elision = regexp.MustCompile(`(?m)^\s*\.\.\.$`)

type importer []*packages.Package

func (loaded importer) Import(path string) (*types.Package, error) {
	for _, p := range loaded {
		if p.PkgPath == path {
			return p.Types, nil
		}
	}
	return nil, os.ErrNotExist
}

func TestSnippetsCompile(t *testing.T) {
	var paths []string
	for _, quoted := range regexp.MustCompile(`"(.+)"`).FindAllStringSubmatch(read(t, given), -1) {
		paths = append(paths, quoted[1])
	}
	loaded, err := packages.Load(&packages.Config{Mode: packages.NeedName | packages.NeedTypes, Dir: root}, paths...)
	if err != nil || packages.PrintErrors(loaded) > 0 {
		t.Fatalf("the imports of %s do not load: %v", given, err)
	}
	// check compiles statements as the body of a function. They may leave a variable unused.
	check := func(page string, s snippet) (errs []error) {
		source := fmt.Sprintf("%s\nfunc _() error {\n//line %s:%d\n%s\nreturn nil\n}", read(t, given), page, s.line, elision.ReplaceAllString(s.code, ""))
		if strings.HasPrefix(s.code, "func ") {
			source = fmt.Sprintf("%s\n//line %s:%d\n%s", read(t, given), page, s.line, s.code)
		}
		files := token.NewFileSet()
		file, err := parser.ParseFile(files, "snippet.go", source, 0)
		if err != nil {
			return []error{err}
		}
		config := types.Config{Importer: importer(loaded), Error: func(err error) {
			if !strings.Contains(err.Error(), "declared and not used") {
				errs = append(errs, err)
			}
		}}
		config.Check("given", files, []*ast.File{file}, nil)
		return errs
	}

	if check("wrong.md", snippet{1, `llm.Open("model.gguf")`}) == nil {
		t.Error("a wrong call compiles")
	}
	count := 0
	for _, page := range pages(t) {
		for _, s := range snippets(read(t, page), "go") {
			for _, err := range check(page, s) {
				t.Error(err)
			}
			count++
		}
	}
	if count == 0 {
		t.Error("found no snippet")
	}
}
