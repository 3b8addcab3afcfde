package kernels

import (
	"fmt"
	"go/format"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// A kernel's parameters are declared once, in C++. The same structs are generated in Go, in the
// package that launches the kernel. Both languages pad a struct of these types alike.
var goTypes = map[string]string{
	"u8": "uint8", "u16": "uint16", "u32": "uint32", "u64": "uint64", "i32": "int32", "i64": "int64", "float": "float32",
	"Count": "launch.Count", "Fault": "launch.Pointer", "Type": "tensor.Type",
}

// exported lists the structs of package ops that other packages use too.
var exported = []string{"Cache", "Divisor", "LatentPlacement", "Scaled", "Walk"}

// goPackage returns the package that launches the kernels in a source's folder.
func goPackage(source string) string {
	folder := path.Dir(source)
	if folder == "runtime" {
		return "gpu"
	}
	if _, err := os.Stat("../" + folder); err != nil || folder == "amd" {
		return "matrix"
	}
	return folder
}

func TestGoParamsAreThoseOfTheKernels(t *testing.T) {
	declared := map[string]map[string]string{} // by package, then by name
	for _, module := range Sources().modulesBut() {
		unit, err := Sources().Unit(SourceOf(module)+".cu", "standin")
		if err != nil {
			t.Fatal(err)
		}
		for source, text := range unit {
			unit[source] = comment.ReplaceAll(text, nil)
		}
		seen := map[string]bool{}
		for _, kernel := range kernelPattern.FindAllStringSubmatch(string(unit[SourceOf(module)+".cu"]), -1) {
			if !seen[kernel[1]] {
				seen[kernel[1]] = true
				translator{t, unit, declared}.goType(kernel[1], "")
			}
		}
	}
	for name, structs := range declared {
		body := ""
		for _, key := range slices.Sorted(maps.Keys(structs)) {
			body += structs[key]
		}
		head := generatedHeader + "\npackage " + name + "\n\nimport (\n"
		for _, imported := range []string{"backend/internal/gpu/launch", "backend/internal/gpu/ops", "tensor"} {
			if regexp.MustCompile(`[ \]]` + path.Base(imported) + `\.[A-Z]`).MatchString(body) {
				head += fmt.Sprintf("%q\n", "github.com/heddle/heddle/"+imported)
			}
		}
		text, err := format.Source([]byte(head + ")\n" + body))
		if err != nil {
			t.Fatal(err)
		}
		checkGenerated(t, path.Join("..", strings.TrimPrefix(name, "gpu"), "params_gen.go"), text)
	}
}

var (
	kernelPattern = regexp.MustCompile(`KERNEL\([^,]+, (\w+)`)
	comment       = regexp.MustCompile(`//.*`)
	innerBraces   = regexp.MustCompile(`\{[^{}]*\}`)
	notAField     = regexp.MustCompile(`^(static|template|DEVICE|struct|enum|using|$)`)
	fields        = regexp.MustCompile(`^(?:const |volatile )*([\w:]+)(\*?) (.+)$`)
	declarator    = regexp.MustCompile(`^(\w+)((?:\[[\w:]+\])*)$`)
	arrayBound    = regexp.MustCompile(`(\w+)\]`)
)

func withoutComments(text []byte) string { return string(comment.ReplaceAll(text, nil)) }

// A translator declares a unit's structs in Go.
type translator struct {
	*testing.T
	unit     Unit // without comments
	declared map[string]map[string]string
}

// find returns the first source that matches a pattern, and the pattern's group.
func (t translator) find(pattern string) (source, group string) {
	compiled := regexp.MustCompile(pattern)
	for _, source := range slices.Sorted(maps.Keys(t.unit)) {
		if match := compiled.FindSubmatch(t.unit[source]); match != nil {
			return source, string(match[1])
		}
	}
	return "", ""
}

// goType returns what a package calls a C++ type, and declares it if it is a struct.
func (t translator) goType(name, user string) string {
	if known := goTypes[name]; known != "" {
		return known
	}
	if _, base := t.find(`enum (?:class )?` + name + ` : (\w+)`); base != "" {
		return t.goType(base, user)
	}
	source, body := t.find(`(?m)^struct (?:alignas\(4\) )?` + name + ` \{(.*\};|(?s:.*?)\n\};)`)
	if source == "" {
		t.Fatalf("a kernel's parameters use %s, which Go has no type for", name)
	}
	owner, goName := goPackage(source), name
	if !slices.Contains(exported, name) {
		goName = strings.ToLower(name[:1]) + name[1:]
	}
	text := fmt.Sprintf("\n// %s is %s in %s.\ntype %[1]s struct {\n", goName, name, source)
	if aligned, _ := t.find(`struct (alignas)\(4\) ` + name + ` `); aligned != "" {
		text += "_ [0]uint32\n"
	}
	text += t.goFields(body, owner) + "}\n"
	if t.declared[owner] == nil {
		t.declared[owner] = map[string]string{}
	}
	t.declared[owner][source+" "+name] = text
	if user != "" && user != owner {
		return owner + "." + goName
	}
	return goName
}

func (t translator) goFields(body, owner string) (text string) {
	for innerBraces.MatchString(body) {
		body = innerBraces.ReplaceAllString(body, ";")
	}
	for statement := range strings.SplitSeq(strings.TrimSuffix(body, "};"), ";") {
		if statement = strings.Join(strings.Fields(statement), " "); notAField.MatchString(statement) {
			continue
		}
		field := fields.FindStringSubmatch(statement)
		if field == nil {
			t.Fatalf("cannot read the field %q", statement)
		}
		goType := "launch.Pointer"
		if field[2] == "" {
			goType = t.goType(field[1], owner)
		}
		for i, item := range strings.Split(field[3], ", ") {
			d := declarator.FindStringSubmatch(item)
			if d == nil || i > 0 && field[2] != "" {
				t.Fatalf("cannot read the field %q", statement)
			}
			for word := range strings.SplitSeq(strings.Replace(d[1], "kv_", "KV_", 1), "_") {
				text += strings.ToUpper(word[:1]) + word[1:]
			}
			text += " "
			for _, bound := range arrayBound.FindAllStringSubmatch(d[2], -1) {
				if _, value := t.find(`constexpr .*\b` + bound[1] + ` = (\d+)[,;]`); value != "" {
					bound[1] = value
				}
				text += "[" + bound[1] + "]"
			}
			text += goType + "\n"
		}
	}
	return text
}
