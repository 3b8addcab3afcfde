package plan_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/heddle/heddle/backend/internal/plan"
	"github.com/heddle/heddle/internal/op"
)

type work struct{ scratch int64 }

func scratch(n *op.Node) int64 {
	w, _ := n.Op.(work)
	return w.scratch
}

func TestAChainNeedsTwoValues(t *testing.T) {
	p := &op.Program{Inputs: []*op.Value{{Shape: []int{25}}}}
	x := p.Inputs[0]
	for i := range 20 {
		n := &op.Node{Op: []op.Op{work{}, op.Reshape{}}[i%2], In: []*op.Value{x}, Out: []*op.Value{{Shape: []int{25}}}}
		p.Nodes, x = append(p.Nodes, n), n.Out[0]
	}
	p.Outputs = []*op.Value{x}
	if m := plan.New(p, p.Nodes, plan.Options{Align: 64}); m.Size != 256 || len(m.Steps) != 10 {
		t.Errorf("got %d bytes and %d steps, want 256 and 10", m.Size, len(m.Steps))
	}
}

// Each step paints its results and scratch, and must find its operands unspoiled.
func TestNothingLiveIsOverwritten(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := &op.Program{Inputs: []*op.Value{{Shape: []int{3}}}}
		values := slices.Clone(p.Inputs)
		colour := map[*op.Value]int{values[0]: 1}
		for i := range rapid.IntRange(1, 100).Draw(t, "nodes") {
			n := &op.Node{In: rapid.SliceOfN(rapid.SampledFrom(values), 1, 2).Draw(t, "operands")}
			out := &op.Value{Shape: []int{rapid.IntRange(1, 9).Draw(t, "size")}}
			n.Op, colour[out] = work{rapid.Int64Range(0, 20).Draw(t, "scratch")}, i+2
			if rapid.Bool().Draw(t, "reshape") {
				n.Op, n.In, out.Shape, colour[out] = op.Reshape{}, n.In[:1], n.In[0].Shape, colour[n.In[0]]
			}
			if rapid.IntRange(0, 3).Draw(t, "output") == 3 {
				p.Outputs = append(p.Outputs, out)
			}
			n.Out, p.Nodes, values = []*op.Value{out}, append(p.Nodes, n), append(values, out)
		}

		m := plan.New(p, p.Nodes, plan.Options{Align: 4, Scratch: scratch})
		buffers := map[*op.Value][]int{nil: make([]int, m.Size)}
		for _, v := range p.Bound() {
			buffers[v] = make([]int, v.Bytes())
		}
		memory := func(v *op.Value) []int { return buffers[m.Of(v).Bound][m.Of(v).Offset:][:v.Bytes()] }
		paint := func(memory []int, colour int) { copy(memory, slices.Repeat([]int{colour}, len(memory))) }
		wantIntact := func(values []*op.Value) {
			for _, v := range values {
				if slices.ContainsFunc(memory(v), func(c int) bool { return c != colour[v] }) {
					t.Fatalf("value %d holds %v", colour[v], memory(v))
				}
			}
		}
		paint(memory(values[0]), 1)
		for _, n := range m.Steps {
			paint(memory(n.Out[0]), colour[n.Out[0]])
			paint(buffers[nil][m.Scratch(n):][:scratch(n)], -1)
			wantIntact(slices.Concat(n.In, n.Out))
		}
		wantIntact(p.Outputs)
	})
}
