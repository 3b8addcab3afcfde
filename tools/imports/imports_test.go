package imports

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/heddle/heddle/"

// programs are the folders that stand where a user's code does.
var programs = []string{"cmd", "examples", "bench"}

// floors reads the diagram of packages. It returns each folder's floor, counted from the top.
func floors(t *testing.T) map[string]int {
	page, err := os.ReadFile("../../docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	floors := map[string]int{}
	for floor, row := range regexp.MustCompile(`(?m)^│ \w+ +│(.*)│`).FindAllSubmatch(page, -1) {
		for folder := range strings.FieldsSeq(string(row[1])) {
			if _, err := os.Stat("../../" + folder); err != nil {
				t.Errorf("the diagram shows %s: %v", folder, err)
			}
			floors[folder] = floor
		}
	}
	return floors
}

// within returns the index of the first of the folders that holds a package, or -1.
func within(pkg string, folders ...string) int {
	return slices.IndexFunc(folders, func(folder string) bool { return strings.HasPrefix(pkg+"/", folder+"/") })
}

// A tree holds what each package uses: its imports, and selectors such as "http.Get".
// This module's packages go by their folders, with module before them as imports.
type tree map[string][]string

func read(t *testing.T) tree {
	root, uses := os.DirFS("../.."), tree{}
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && (name == "tools" || entry.Name() == "testdata" || name != "." && strings.ContainsAny(entry.Name()[:1], "._")) {
			return fs.SkipDir
		}
		if path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") {
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), "../../"+name, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		pkg := path.Dir(name)
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.ImportSpec:
				uses[pkg] = append(uses[pkg], strings.Trim(node.Path.Value, `"`))
			case *ast.SelectorExpr:
				if x, ok := node.X.(*ast.Ident); ok {
					uses[pkg] = append(uses[pkg], x.Name+"."+node.Sel.Name)
				}
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return uses
}

func (uses tree) imports(pkg string) (own []string) {
	for _, use := range uses[pkg] {
		if folder, ok := strings.CutPrefix(use, module); ok && !slices.Contains(own, folder) {
			own = append(own, folder)
		}
	}
	return own
}

// reaches returns a chain of imports from a package to a use that matches, or "".
func (uses tree) reaches(pkg string, pattern *regexp.Regexp, seen map[string]bool) string {
	if seen[pkg] {
		return ""
	}
	seen[pkg] = true
	if i := slices.IndexFunc(uses[pkg], pattern.MatchString); i >= 0 {
		return pkg + " → " + uses[pkg][i]
	}
	for _, next := range uses.imports(pkg) {
		if chain := uses.reaches(next, pattern, seen); chain != "" {
			return pkg + " → " + chain
		}
	}
	return ""
}

func TestImportsGoDown(t *testing.T) {
	uses, floors := read(t), floors(t)
	floorOf := func(pkg string) int {
		for folder := pkg; folder != "."; folder = path.Dir(folder) {
			if floor, ok := floors[folder]; ok {
				return floor
			}
		}
		t.Fatalf("%s is on no floor of the diagram", pkg)
		return 0
	}
	for pkg := range uses {
		floor := floorOf(pkg)
		for _, other := range uses.imports(pkg) {
			switch {
			case floorOf(other) < floor:
				t.Errorf("%s imports %s, which is above it", pkg, other)
			case within(pkg, programs...) >= 0 && within(other, "internal") >= 0:
				t.Errorf("%s imports %s, which is not public", pkg, other)
			}
		}
	}
}

func TestOnlySomePackagesReachOutside(t *testing.T) {
	uses := read(t)
	for _, rule := range []struct {
		use     string
		allowed []string // beside the programs; the first must be found to reach it
	}{
		{`^C$|/purego`, []string{"backend/auto", "backend/cuda", "backend/hip", "backend/metal", "backend/mpi", "backend/internal/gpu"}},
		{`^http\.((Default)?(Client|Transport)|Get|Head|Post(Form)?|NewRequest.*)$|^(net|tls)\.(Dial|Listen|Lookup)`, []string{"llm/hub"}},
	} {
		pattern := regexp.MustCompile(rule.use)
		for pkg := range uses {
			if chain := uses.reaches(pkg, pattern, map[string]bool{}); chain != "" && within(pkg, slices.Concat(programs, rule.allowed)...) < 0 {
				t.Error(chain)
			}
		}
		if uses.reaches(rule.allowed[0], pattern, map[string]bool{}) == "" {
			t.Errorf("%s is not seen to use %s", rule.allowed[0], rule.use)
		}
	}
}
