package graph

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"runtime"
	"slices"
	"strings"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// A Graph is a computation under construction, for one goroutine.
type Graph struct {
	err    error
	dims   []*op.Dim
	inputs []*op.Value
	states []*op.Value
	latest map[*op.Value]*op.Value // the newest version of each state
	nodes  []*op.Node

	placing []backend.Device // as Place last said
	placed  map[*op.Node][]backend.Device
}

// New returns an empty graph.
func New() *Graph { return &Graph{} }

// Err returns the first error in building the graph.
func (g *Graph) Err() error { return g.err }

// fail records an error against the nearest caller outside this package.
func (g *Graph) fail(err error) Value {
	if g == nil || g.err != nil {
		return Value{g: g}
	}
	var callers [16]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(1, callers[:])])
	frame, more := frames.Next()
	for more && strings.HasPrefix(frame.Function, reflect.TypeFor[Graph]().PkgPath()+".") {
		frame, more = frames.Next()
	}
	g.err = fmt.Errorf("%s:%d: %w", frame.File, frame.Line, err)
	return Value{g: g}
}

func (g *Graph) record(n *op.Node) {
	if g.placed == nil {
		g.placed = map[*op.Node][]backend.Device{}
	}
	g.nodes, g.placed[n] = append(g.nodes, n), g.placing
}

// The stand-ins that Dim returns lie far from every size, and far enough from
// each other that arithmetic on one does not give another.
const firstStandIn, standInStep = math.MinInt / 2, 1<<32 + 1

// Dim declares a size that is chosen for each run, from 0 to max, by the length
// of the data given to [Set]. The result is a stand-in to use as the first size
// of an input; inputs with the same one must agree in each run.
func (g *Graph) Dim(max int) int {
	if max < 1 {
		g.fail(fmt.Errorf("Dim(%d): the maximum must be at least 1", max))
	}
	g.dims = append(g.dims, &op.Dim{Index: len(g.dims), Max: max})
	return firstStandIn + (len(g.dims)-1)*standInStep
}

// resolve replaces a leading stand-in with its maximum.
func (g *Graph) resolve(shape []int) (*op.Dim, tensor.Shape) {
	for i, dim := range g.dims {
		if len(shape) > 0 && shape[0] == firstStandIn+i*standInStep {
			return dim, slices.Concat([]int{dim.Max}, shape[1:])
		}
	}
	return nil, slices.Clone(shape)
}

// declare returns a value that the host fills.
func (g *Graph) declare(t tensor.Type, shape []int) (*op.Value, error) {
	v := &op.Value{Type: t}
	v.Dim, v.Shape = g.resolve(shape)
	if t != tensor.F32 && t != tensor.I32 {
		return nil, fmt.Errorf("the type must be F32 or I32, not %v", t)
	}
	if slices.ContainsFunc(v.Shape, func(size int) bool { return size < firstStandIn/2 }) {
		return nil, errors.New("a Dim can only be the first size, as it is, in the graph that made it")
	}
	return v, v.Validate()
}

// Input declares an F32 or I32 value that [Set] fills before a run.
func (g *Graph) Input(t tensor.Type, shape ...int) Value {
	v, err := g.declare(t, shape)
	if err != nil {
		return g.fail(fmt.Errorf("Input: %w", err))
	}
	g.inputs = append(g.inputs, v)
	return Value{g, v}
}

// Weight declares a constant, which Compile reads. Programs on one device share
// the weights whose sources are equal.
//
// As a matrix of [Value.Linear] or [Value.Experts], or an embedding for [Value.Gather],
// a weight stays in its own type, however small. Anywhere else it becomes F32.
func (g *Graph) Weight(src tensor.Source) Value {
	value := reflect.ValueOf(src)
	if src == nil || value.IsZero() && (value.Kind() == reflect.Pointer || value.Kind() == reflect.Struct) {
		return g.fail(errors.New("Weight: the source is missing"))
	}
	if !value.Comparable() {
		return g.fail(fmt.Errorf("Weight: a source of type %T is not comparable; pass a pointer to it", src))
	}
	v := derive.Weight(src)
	if v.Type != tensor.I32 && !quant.Supported(v.Type) {
		return g.fail(fmt.Errorf("Weight(%v): cannot compute with %v; the types are I32 and %v", v, v.Type, quant.Types()))
	}
	if err := v.Validate(); err != nil {
		return g.fail(fmt.Errorf("Weight(%v): %w", v, err))
	}
	return Value{g, v}
}

// Scalar returns an F32 constant with no axes, which broadcasts to any shape.
func (g *Graph) Scalar(x float32) Value {
	return Value{g, derive.Weight(derive.Scalar(math.Float32bits(x)))}
}

// Const returns a weight that holds a copy of data.
func Const[E tensor.Element](g *Graph, data []E, shape ...int) Value {
	t, err := tensor.New(slices.Clone(data), shape...)
	if err != nil {
		return g.fail(fmt.Errorf("Const: %w", err))
	}
	return g.Weight(t)
}
