package graph

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"runtime"
	"strings"
	"sync"
)

// Named gives x a name, which errors, listings and profiles then show, and returns x.
// A tensor of a file has its own name from the start.
func (x Value) Named(name string) Value {
	if x.v != nil {
		x.v.Origin.Name = name
	}
	return x
}

// Label has errors and profiles cite text, in place of a line of Go, for the
// operations that are added from now on. It suits a graph that is built from a
// file. An empty text ends that.
func (g *Graph) Label(text string) { g.label = text }

// A call is where a user's code entered this package.
type call struct {
	line   string // such as "main.go:31"
	method string // such as "Conv1D"
}

// calls remembers the call in each stack, since finding a line takes longer than adding an op.
var calls sync.Map

func caller() call {
	var stack [24]uintptr
	depth := runtime.Callers(2, stack[:])
	if known, ok := calls.Load(stack); ok {
		return known.(call)
	}
	var c call
	frames := runtime.CallersFrames(append([]uintptr(nil), stack[:depth]...))
	frame, more := frames.Next()
	for ; more && strings.HasPrefix(frame.Function, reflect.TypeFor[Graph]().PkgPath()+"."); frame, more = frames.Next() {
		name := strings.TrimSuffix(strings.TrimSuffix(frame.Function, "-fm"), "[...]")
		c.method = name[strings.LastIndex(name, ".")+1:]
	}
	c.line = fmt.Sprintf("%s:%d", frame.File, frame.Line)
	calls.Store(stack, c)
	return c
}

// line returns what errors and profiles cite for the operation that is being added.
func (g *Graph) line() string {
	if g.label != "" {
		return g.label
	}
	return caller().line
}

// standIn matches what [Graph.Dim] returns.
var standIn = regexp.MustCompile(`-[234]\d{18}`)

// fail records an error against the user's call.
func (g *Graph) fail(err error) Value {
	if g == nil || g.err != nil {
		return Value{g: g}
	}
	c, text := caller(), err.Error()
	if standIn.MatchString(text) {
		text = standIn.ReplaceAllString(text, "Dim")
		err = errors.New(text + "; a Dim can only be the first size of a shape, in the graph that made it")
	}
	if !strings.HasPrefix(text, c.method+"(") && !strings.HasPrefix(text, c.method+":") {
		err = fmt.Errorf("%s: %w", c.method, err)
	}
	g.err = fmt.Errorf("%s: %w", cmp.Or(g.label, c.line), err)
	return Value{g: g}
}
