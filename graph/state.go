package graph

import (
	"errors"
	"fmt"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// PageSize is the number of tokens in a page of a cache.
const PageSize = op.PageSize

// A State describes memory that keeps its contents from run to run. It belongs to
// no graph, so several can use it. Each runner has its own copy, which starts as
// zeros, unless it shares another's: see [Program.NewRunner].
type State struct {
	first *op.Value
	err   error
}

// NewState describes an F32 or I32 state of a fixed shape.
func NewState(t tensor.Type, shape ...int) *State {
	v, err := New().declare(t, shape)
	if err == nil {
		v.State = v
	}
	return &State{v, err}
}

// NewCache describes a paged F16 cache of keys and values, for [Value.WriteCache]
// and [Value.PagedAttention]. Which sequence has which page is up to the caller.
func NewCache(pages, kvHeads, size int) *State { return NewCacheOf(tensor.F16, pages, kvHeads, size) }

// NewCacheOf is like [NewCache] for a cache of F16 or Q8_0. Q8_0 gives each 32 elements
// of a head a scale and 8-bit codes, which take 53% of the memory. A head of another
// size is padded to a multiple of 32.
func NewCacheOf(t tensor.Type, pages, kvHeads, size int) *State {
	v := op.NewCache(t, pages, kvHeads, size)
	if !op.IsCache(v) {
		return &State{v, fmt.Errorf("a cache cannot be %v, only one of %v", t, op.CacheTypes)}
	}
	return &State{v, v.Validate()}
}

// NewMatrix describes a matrix [rows, columns] that can be written row by row, and
// that its device keeps packed as it does a weight: as F32, F16, BF16 or Q8_0.
// [Value.StoreRows] rounds rows into it, and [Value.Linear] multiplies by it as fast as by
// a weight. Nothing else can read it.
func NewMatrix(t tensor.Type, rows, columns int) *State {
	v := op.NewMatrix(t, rows, columns)
	if !op.IsMatrix(v) {
		return &State{v, fmt.Errorf("a matrix cannot be %v, only one of %v", t, op.MatrixTypes)}
	}
	return &State{v, v.Validate()}
}

// State returns the newest version of a state in this graph: at first, what the
// last run left. A write gives a new version, after which the old one cannot be
// used. Writes happen in every run, whether or not an output needs them.
func (g *Graph) State(s *State) Value {
	if s == nil || *s == (State{}) {
		return g.fail(errors.New("State: use NewState, NewMatrix, NewCache or NewRecurrence"))
	}
	if s.err != nil {
		return g.fail(fmt.Errorf("State: %w", s.err))
	}
	if g.latest == nil {
		g.latest = map[*op.Value]*op.Value{}
	}
	if g.latest[s.first] == nil {
		g.latest[s.first] = s.first
		g.states = append(g.states, s.first)
	}
	return Value{g, g.latest[s.first]}
}

// Store overwrites the state x, and returns its next version.
func (x Value) Store(contents Value) Value {
	return x.apply(op.Store{}, contents.detach())
}

// StoreRows overwrites the entries of the state x at a vector of I32 indices
// along axis 0, and returns its next version.
func (x Value) StoreRows(indices, rows Value) Value {
	if x.isMatrix() {
		return x.apply(op.MatrixWrite{}, indices, rows)
	}
	return x.apply(op.Store{Rows: true}, indices.detach(), rows.detach())
}

func (x Value) isMatrix() bool { return x.v != nil && op.IsMatrix(x.v) }

// detach copies a state, so that a write does not read what it overwrites.
func (x Value) detach() Value {
	if x.v != nil && x.v.State != nil {
		return x.apply(op.Reshape{Shape: x.v.Shape})
	}
	return x
}
