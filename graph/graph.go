package graph

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"sync/atomic"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// A Graph is a computation under construction, for one goroutine.
type Graph struct {
	err      error
	dims     []*op.Dim
	standIns []int // for each of dims
	inputs   []*op.Value
	borrowed map[*op.Value]Value // the inputs that are other graphs' outputs
	states   []*op.Value
	latest   map[*op.Value]*op.Value // the newest version of each state
	nodes    []*op.Node
	producer map[*op.Value]*op.Node
	label    string

	placing []backend.Device // as Place last said
	placed  map[*op.Node][]backend.Device
}

// New returns an empty graph.
func New() *Graph { return &Graph{} }

// Err returns the first error in building the graph.
func (g *Graph) Err() error { return g.err }

func (g *Graph) record(n *op.Node) {
	if g.placed == nil {
		g.placed, g.producer = map[*op.Node][]backend.Device{}, map[*op.Value]*op.Node{}
	}
	g.nodes, g.placed[n] = append(g.nodes, n), g.placing
	line := g.line()
	for _, v := range n.Out {
		g.producer[v], v.Origin.Line = n, line
	}
}

// The stand-ins that Dim returns lie far from every size, and far enough from
// each other that arithmetic on one does not give another. All graphs draw on
// one series of them, so that none takes another's for its own.
const firstStandIn, standInStep, standIns = math.MinInt / 2, 1<<32 + 1, 1 << 28

var dimsMade atomic.Int64

// Dim declares a size that is chosen for each run, from 0 to max, by the length
// of the data given to [Set]. The result is a stand-in to use as the first size
// of an input; inputs with the same one must agree in each run.
func (g *Graph) Dim(max int) int {
	if max < 1 {
		g.fail(fmt.Errorf("Dim(%d): the maximum must be at least 1", max))
	}
	g.dims = append(g.dims, &op.Dim{Index: len(g.dims), Max: max})
	g.standIns = append(g.standIns, firstStandIn+int(dimsMade.Add(1)%standIns)*standInStep)
	return g.standIns[len(g.dims)-1]
}

// resolve replaces a leading stand-in with its maximum.
func (g *Graph) resolve(shape []int) (*op.Dim, tensor.Shape) {
	if g != nil && len(shape) > 0 {
		if i := slices.Index(g.standIns, shape[0]); i >= 0 {
			return g.dims[i], slices.Concat([]int{g.dims[i].Max}, shape[1:])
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

// Input declares a value that [Set] fills before a run. Integers and Bool are computed
// as I32, and F16, BF16 and F64 as F32: Set converts them.
func (g *Graph) Input(t tensor.Type, shape ...int) Value {
	if t.BlockSize() == 1 {
		t = derive.Computed(t)
	}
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
// a weight stays in its own type, however small. Anywhere else it becomes F32,
// or I32 if it holds integers. An I64 that does not fit then fails Compile.
func (g *Graph) Weight(src tensor.Source) Value {
	value := reflect.ValueOf(src)
	if src == nil || value.IsZero() && (value.Kind() == reflect.Pointer || value.Kind() == reflect.Struct) {
		return g.fail(errors.New("Weight: the source is missing"))
	}
	if !value.Comparable() {
		return g.fail(fmt.Errorf("Weight: a source of type %T is not comparable; pass a pointer to it", src))
	}
	if t := src.Type(); t.IsInteger() || t == tensor.F64 {
		src = derive.Widen(src)
	}
	v := derive.Weight(src)
	if value.Kind() == reflect.Struct { // such as a tensor of package gguf or safetensors
		if field, ok := value.Type().FieldByName("Name"); ok && len(field.Index) == 1 && field.Type.Kind() == reflect.String {
			v.Origin.Name = value.Field(field.Index[0]).String()
		}
	}
	if v.Type != tensor.I32 && !quant.Supported(v.Type) {
		return g.fail(fmt.Errorf("Weight(%v): cannot compute with %v; the types are Bool, the integers, F64 and %v", v, v.Type, quant.Types()))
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

// orFilled returns x or, if that is the zero Value, a constant of the given shape.
func (g *Graph) orFilled(x Value, fill float32, shape ...int) Value {
	if x != (Value{}) {
		return x
	}
	return g.Scalar(fill).Expand(shape...)
}

// Const returns a weight that holds a copy of data. Programs share equal ones.
func Const[E tensor.Element](g *Graph, data []E, shape ...int) Value {
	t, err := tensor.New(data, shape...)
	if err == nil {
		err = derive.Weight(t).Validate()
	}
	if err != nil {
		return g.fail(fmt.Errorf("Const: %w", err))
	}
	return g.Weight(derive.Literal(t))
}
