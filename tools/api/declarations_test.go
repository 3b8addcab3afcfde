package api

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"
)

const module = "github.com/heddle/heddle/"

var private = regexp.MustCompile(`(^|/)internal(/|$)|^examples/|^bench/card$`)

// declarations describes the public packages, in a line for each fact that a program can rely on.
func declarations(t *testing.T) (lines []string) {
	loaded, err := packages.Load(&packages.Config{Mode: packages.NeedName | packages.NeedTypes, Dir: root}, "./...")
	if err != nil || packages.PrintErrors(loaded) > 0 {
		t.Fatalf("the packages do not load: %v", err)
	}
	for _, p := range loaded {
		if path := strings.TrimPrefix(p.PkgPath, module); p.Name != "main" && !private.MatchString(path) {
			for _, line := range describe(p.Types) {
				lines = append(lines, path+": "+line)
			}
		}
	}
	return lines
}

func describe(p *types.Package) (lines []string) {
	d := describer{p: p}
	for _, name := range p.Scope().Names() {
		if !token.IsExported(name) {
			continue
		}
		switch o := p.Scope().Lookup(name).(type) {
		case *types.Const:
			d.add("const %s %s = %s", name, d.spell(o.Type()), o.Val().ExactString())
		case *types.Var:
			d.add("var %s %s", name, d.spell(o.Type()))
		case *types.Func:
			d.add("func %s%s", name, d.signature(o))
		case *types.TypeName:
			d.describeType(name, types.Unalias(o.Type()))
		}
	}
	return d.lines
}

type describer struct {
	p     *types.Package
	lines []string
}

func (d *describer) add(format string, args ...any) {
	d.lines = append(d.lines, fmt.Sprintf(format, args...))
}

func (d *describer) spell(t types.Type) string {
	return types.TypeString(t, func(p *types.Package) string {
		if p == d.p {
			return ""
		}
		return p.Name()
	})
}

// parameterName matches the names in a signature, which a later version may change.
var parameterName = regexp.MustCompile(`(\(|, )[a-z]\w* `)

func (d *describer) signature(f *types.Func) string {
	return parameterName.ReplaceAllString(strings.TrimPrefix(d.spell(f.Type()), "func"), "$1")
}

func (d *describer) describeType(name string, t types.Type) {
	switch u := t.Underlying().(type) {
	case *types.Interface:
		// One line holds all the methods, since a new one breaks implementations.
		var parts []string
		for m := range u.Methods() {
			parts = append(parts, m.Name()+d.signature(m))
		}
		if !u.IsMethodSet() {
			parts = append(parts, d.spell(u.EmbeddedType(0)))
		}
		d.add("type %s interface{%s}", name, strings.Join(parts, "; "))
		return
	case *types.Struct:
		d.add("type %s struct", name)
		if types.Comparable(t) {
			d.add("type %s is comparable", name)
		}
		for f := range u.Fields() {
			if f.Exported() {
				d.add("field %s.%s %s", name, f.Name(), parameterName.ReplaceAllString(d.spell(f.Type()), "$1"))
			}
		}
	default:
		d.add("type %s %s", name, d.spell(u))
	}
	for m := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if f := m.Obj().(*types.Func); f.Exported() {
			receiver := name
			if types.NewMethodSet(t).Lookup(nil, f.Name()) == nil {
				receiver = "*" + name
			}
			d.add("method (%s) %s%s", receiver, f.Name(), d.signature(f))
		}
	}
}

func TestBreaksAreToldFromAdditions(t *testing.T) {
	const released = `package p
		const Size = 32
		type Options struct{ Threads int }
		type Device interface{ Close() error }
		func Open(name string, o *Options) (Device, error)
		func (Options) Valid() bool`
	linesOf := func(source string) []string {
		files := token.NewFileSet()
		file, err := parser.ParseFile(files, "p.go", source, 0)
		if err != nil {
			t.Fatal(err)
		}
		p, err := (&types.Config{IgnoreFuncBodies: true}).Check("p", files, []*ast.File{file}, nil)
		if err != nil {
			t.Fatal(err)
		}
		return describe(p)
	}
	compatible := [][2]string{{"name string", "path string"}, {"Threads int", "Threads, Memory int"}, {"Size = 32", "Size, Limit = 32, 1"}}
	breaking := [][2]string{
		{"32", "64"}, {"Threads int", "Threads int64"}, {"Threads int", "Threads int; Shares []int"}, {"func Open", "func open"},
		{"Close() error", "Close() error; Reset()"}, {"o *Options", "o ...*Options"}, {"func (Options)", "func (*Options)"},
	}
	for i, edit := range slices.Concat(compatible, breaking) {
		lost := missing(linesOf(released), linesOf(strings.Replace(released, edit[0], edit[1], 1)))
		if breaks := i >= len(compatible); breaks != (len(lost) > 0) {
			t.Errorf("changing %q to %q loses %q", edit[0], edit[1], lost)
		}
	}
}
