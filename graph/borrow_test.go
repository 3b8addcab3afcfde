package graph_test

import (
	"slices"
	"testing"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

func TestBorrow(t *testing.T) {
	const n = 1 << 16
	device, first, second := openCPU(t), graph.New(), graph.New()
	x := first.Input(tensor.F32, first.Dim(n))
	doubled := x.Scale(2)
	sum := second.Borrow(doubled).Slice(0, 0, 2).Sum(0)
	lender, p := newRunner(t, first, device, nil, doubled), must(second.Compile(t.Context(), device, nil, sum))
	defer p.Close()
	r := must(p.NewRunner(lender))
	defer r.Close()
	for _, data := range [][]float32{{1, 2, 3}, {5, 6}} {
		check(t, graph.Set(lender, x, data))
		check(t, lender.Start(t.Context()))
		check(t, r.Start(t.Context(), lender))
		check(t, r.Wait())
		check(t, lender.Wait())
		if got := must(graph.Get[float32](r, sum, nil)); !slices.Equal(got, []float32{2 * (data[0] + data[1])}) {
			t.Errorf("%v gives %v", data, got)
		}
	}
	if plan := must(second.Plan(device, nil, sum)); plan[0].Scratch >= 4*n {
		t.Errorf("the plan counts the borrowed output: %+v", plan)
	}

	_, err := p.NewRunner()
	wantError(t, err, "no runner to share with")
	_, err = p.NewRunner(newRunner(t, first, device, nil, x.Neg()))
	wantError(t, err, "no runner to share with")
	_, err = p.NewRunner(newRunner(t, first, openCPU(t), nil, doubled))
	wantError(t, err, "cannot borrow", "it is on")
	first.Borrow(doubled)
	wantError(t, first.Err(), "another graph")
}
