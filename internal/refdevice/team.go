package refdevice

import (
	"slices"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/internal/op"
)

// A team has a channel from each member to each: team[from][to].
type team [][]chan op.Array

func (d *Device) CanTeam(devices []backend.Device) bool {
	return !slices.ContainsFunc(devices, func(d backend.Device) bool {
		other, ok := d.(*Device)
		return !ok || !other.Teams
	})
}

func (d *Device) CompileTeam(members []backend.Member) (executables []backend.Executable, _ error) {
	t := make(team, len(members))
	for rank, m := range members {
		for range members {
			t[rank] = append(t[rank], make(chan op.Array, 1))
		}
		executables = append(executables, &executable{m.Device.(*Device), m.Program, m.Buffers, t, rank})
	}
	return executables, nil
}

func (t team) sum(rank int, n *op.Node, counts []int, values map[*op.Value]op.Array) op.Array {
	var own op.Array
	if len(n.In) > 0 {
		own = values[n.In[0]]
	}
	for _, to := range t[rank] {
		to <- own
	}
	sum := op.NewArray(n.Out[0].Type, n.Out[0].ShapeAt(counts))
	for _, from := range t {
		for i, x := range (<-from[rank]).Data {
			sum.Data[i] += x
		}
	}
	return sum
}
