package driver

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/heddle/heddle/internal/testenv"
)

// installed returns a path within a Python package. Those that come with torch carry
// the vendors' headers.
func installed(t *testing.T, module, path string) string {
	t.Helper()
	script := fmt.Sprintf("import importlib.util as u; print(u.find_spec(%q).submodule_search_locations[0], end='')", module)
	folder, err := exec.Command(testenv.Python(t), "-c", script).Output()
	if err != nil {
		testenv.Missing(t, "Python lacks %s, which carries a vendor's headers: %v", module, err)
	}
	return filepath.Join(string(folder), path)
}

// facts gives the value of each of some C++ expressions.
type facts map[string]any

// spelt states what a macro expands to.
func (f facts) spelt(macro, text string) {
	f[fmt.Sprintf("__builtin_strcmp(EXPANDED(%s), %q)", macro, text)] = 0
}

// laidOut states the size of a struct, and the place of each field that has a name.
func (f facts) laidOut(name string, layout reflect.Type) {
	f["sizeof("+name+")"] = layout.Size()
	for field := range layout.Fields() {
		if field.Name != "_" {
			f["offsetof("+name+", "+field.Name+")"] = field.Offset
			f["sizeof("+name+"::"+field.Name+")"] = field.Type.Size()
		}
	}
}

// declared states that the headers have each function of a table.
func (f facts) declared(vendor string, table any) (symbols []string) {
	for field := range reflect.TypeOf(table).Fields() {
		if symbol, ok := field.Tag.Lookup(vendor); ok {
			f["sizeof(declared("+symbol+"))"] = 1
			symbols = append(symbols, symbol)
		}
	}
	return symbols
}

// check has the C++ compiler confirm the facts after a preamble.
func (f facts) check(t *testing.T, preamble string, options ...string) {
	t.Helper()
	source := preamble + `
#include <cstddef>
#define SPELL(x) #x
#define EXPANDED(x) SPELL(x)
template <class Result, class... Args> char declared(Result (*)(Args...));
`
	for expression, value := range f {
		source += fmt.Sprintf("static_assert(%s == %d);\n", expression, value)
	}
	command := exec.Command(testenv.Tool(t, "g++"), append(options, "-std=c++17", "-w", "-fsyntax-only", "-x", "c++", "-")...)
	command.Stdin = strings.NewReader(source)
	if messages, err := command.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, messages)
	}
}
