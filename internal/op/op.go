// Package op defines what a program is made of. Each op is a plain struct with
// its shape rule, float64 reference and sharding rule beside it; the reference is
// the op's meaning, and every backend is tested against it.
//
// Computed values are F32 or I32, in row-major order, and no fixed axis is
// empty. Only the matrices of [Linear], [HeadLinear] and [Experts] and the table of a [Gather]
// keep the type that they have in their file.
package op

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// An Op says what a node computes. A backend switches on its concrete type.
type Op any

// primitive is implemented by the ops of this package, as opposed to the fused
// ops of a backend. Both methods report failure through need and checkIndex.
type primitive interface {
	infer(in []*Value) []*Value
	eval(in, out []Array)
}

// Primitives holds one op of each type.
var Primitives = []Op{
	Map{}, Reduce{}, CumSum{}, Fold{}, TopK{}, Softmax{}, Sample{}, Adjust{},
	Reshape{}, Transpose{}, Slice{}, Concat{}, Pad{},
	Gather{}, Scatter{}, GatherElements{}, ScatterElements{}, Store{},
	Linear{}, MatMul{}, Experts{}, MatrixWrite{}, MatrixProduct{},
	RMSNorm{}, LayerNorm{}, GroupNorm{}, Conv{}, ConvTranspose{}, Pool{}, Interpolate{},
	RoPE{}, Attention{}, LocalAttention{}, CacheWrite{}, PagedAttention{}, LookaheadAttention{}, ShortConv{}, GatedDelta{}, RNN{},
	LatentWrite{}, LatentAttention{}, HeadLinear{}, Route{}, SelectiveScan{},
	IndexWrite{}, TopGroups{}, SparseAttention{},
}

// IsPrimitive reports whether o is one of this package's ops.
func IsPrimitive(o Op) bool { return primitiveTypes[reflect.TypeOf(o)] }

var primitiveTypes = func() map[reflect.Type]bool {
	types := map[reflect.Type]bool{}
	for _, o := range Primitives {
		types[reflect.TypeOf(o.(primitive))] = true
	}
	return types
}()

// ErrIndex is wrapped by the error of a run that met an index out of range.
var ErrIndex = errors.New("index out of range")

// Name returns a short name for o, such as "Linear" or "Add".
func Name(o Op) string {
	if s, ok := o.(fmt.Stringer); ok {
		return s.String()
	}
	return reflect.Indirect(reflect.ValueOf(o)).Type().Name()
}

// NewNode applies o's shape rule and returns the node with its new outputs.
// An error shows the type and shape of every operand.
func NewNode(o Op, in ...*Value) (*Node, error) {
	n := &Node{Op: o, In: in}
	err := catch(func() {
		need(IsPrimitive(o), "it is not among the Primitives")
		for i, v := range in {
			need(!IsOpaque(v) || i == stateOperand(o), "only its own op can read or write the state %v", v)
		}
		n.Out = o.(primitive).infer(in)
	})
	for _, v := range n.Out {
		if err == nil {
			err = v.Validate()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%v: %w", n, err)
	}
	return n, nil
}

// stateOperand returns the operand of o that is an opaque state, or -1.
func stateOperand(o Op) int {
	switch o.(type) {
	case CacheWrite, LatentWrite, IndexWrite, ShortConv, GatedDelta, SelectiveScan, MatrixWrite:
		return 0
	case PagedAttention, LookaheadAttention, LatentAttention, TopGroups, SparseAttention, MatrixProduct:
		return 1
	}
	return -1
}

// A Node applies an op to values.
type Node struct {
	Op      Op
	In, Out []*Value
}

// String gives the op and its operands, as in "Add(F32[2 3], F32[3])".
func (n *Node) String() string { return Name(n.Op) + "(" + list(n.In) + ")" }

// Shapes describes the operands and results, as in "F32[2 3], F32[3] → F32[2 3]".
func (n *Node) Shapes() string { return list(n.In) + " → " + list(n.Out) }

// Source gives the name of the node's result, or else the line that asked for it.
func (n *Node) Source() string { return cmp.Or(n.Out[0].Origin.Name, n.Out[0].Origin.Line) }

func list(values []*Value) string {
	texts := make([]string, len(values))
	for i, v := range values {
		texts[i] = v.String()
	}
	return strings.Join(texts, ", ")
}

// Writes reports whether the node gives a new version of the state.
func (n *Node) Writes(state *Value) bool {
	return slices.ContainsFunc(n.Out, func(v *Value) bool { return v.State == state })
}

// failure unwinds a shape rule or a reference, so that both read as their
// definitions do. It never leaves this package.
type failure struct{ error }

func catch(f func()) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case failure:
			err = r.error
		default:
			panic(r)
		}
	}()
	f()
	return nil
}

func need(holds bool, format string, args ...any) {
	if !holds {
		panic(failure{fmt.Errorf(format, args...)})
	}
}

func checkIndex(index float64, size int) int {
	if index < 0 || index >= float64(size) {
		panic(failure{fmt.Errorf("%w: %d is not in [0, %d)", ErrIndex, int(index), size)})
	}
	return int(index)
}
