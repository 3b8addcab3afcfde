package fuse

import (
	"slices"
	"strings"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// A Chain is a run of element-wise functions that makes one pass over memory.
// Its inputs broadcast to Output, which is the last step's result.
type Chain struct {
	Inputs []*op.Value
	Steps  []Step
	Output *op.Value
}

// A Step applies a function to the first Func.Arity() of its Args. They number
// the chain's inputs first, and then the results of its steps.
type Step struct {
	Func op.Func
	Type tensor.Type // of the last argument
	Args [3]int
}

// String names the steps, as in "Mul+Add+ReLU".
func (c Chain) String() string {
	names := make([]string, len(c.Steps))
	for i, s := range c.Steps {
		names[i] = s.Func.String()
	}
	return strings.Join(names, "+")
}

// Chains returns the rule for [Chain], which leaves no Map unmatched.
// maxInputs is at least 3, since one step may need as many.
func Chains(maxInputs, maxSteps int) Rule {
	return func(m *Match, last *op.Node) (op.Op, []*op.Value) {
		if _, ok := last.Op.(op.Map); !ok {
			return nil, nil
		}
		m.Take(last)
		for len(m.taken) < maxSteps && growChain(m, last.Out[0], maxInputs) {
		}
		slices.SortFunc(m.taken, func(a, b *op.Node) int { return m.position[a] - m.position[b] })

		c := Chain{Inputs: m.inputs(), Output: last.Out[0]}
		numbered := slices.Clone(c.Inputs)
		for _, n := range m.taken {
			step := Step{Func: n.Op.(op.Map).Func, Type: n.In[len(n.In)-1].Type}
			for i, v := range n.In {
				step.Args[i] = slices.Index(numbered, v)
			}
			c.Steps, numbered = append(c.Steps, step), append(numbered, n.Out[0])
		}
		return c, last.Out
	}
}

// growChain takes one more Map that feeds the group alone. One with a smaller
// result stays out, since broadcasting would repeat its work.
func growChain(m *Match, output *op.Value, maxInputs int) bool {
	for _, v := range m.inputs() {
		n, _ := Producer[op.Map](m, v)
		if n == nil || !m.Private(v) || !sameShape(v, output) {
			continue
		}
		m.Take(n)
		if len(m.inputs()) <= maxInputs && m.canDelay(n.In, nil, m.position[m.taken[0]]) {
			return true
		}
		m.taken = m.taken[:len(m.taken)-1]
	}
	return false
}

// Walk describes the broadcasting with as few axes as it can: their sizes, at
// least one, and each input's stride along each, in elements. A varying axis is
// part of the first, so a run covers a prefix of the walk.
func (c Chain) Walk() (sizes []int, strides [][]int) {
	shape := c.Output.Shape
	strides = make([][]int, len(c.Inputs))
	for axis, size := range shape {
		if size == 1 {
			continue
		}
		along, merges := make([]int, len(c.Inputs)), len(sizes) > 0
		for i, v := range c.Inputs {
			if own := axis - len(shape) + len(v.Shape); own >= 0 && v.Shape[own] > 1 {
				along[i] = v.Shape[own+1:].Elements()
			}
			merges = merges && strides[i][len(sizes)-1] == along[i]*size
		}
		if !merges {
			sizes = append(sizes, 1)
		}
		sizes[len(sizes)-1] *= size
		for i := range strides {
			strides[i] = append(strides[i][:len(sizes)-1], along[i])
		}
	}
	if len(sizes) == 0 {
		return []int{1}, slices.Repeat([][]int{{0}}, len(c.Inputs))
	}
	return sizes, strides
}
