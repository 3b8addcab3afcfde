package graph

import (
	"slices"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/internal/op"
)

// Memory is what a program needs of one device, in bytes.
type Memory struct {
	Device  backend.Device
	Weights int64 // once, whatever shares them
	State   int64 // for each runner that does not share another's
	Scratch int64 // for each runner: inputs, outputs and intermediate values
}

// Plan says what Compile and NewRunner would take of each device, with the main
// one first. It allocates no device memory and loads no weight.
func (g *Graph) Plan(device backend.Device, options *Options, outputs ...Value) ([]Memory, error) {
	p, err := g.lower(device, options, outputs)
	if err != nil {
		return nil, err
	}
	memory := []Memory{{Device: device}}
	weights, states := map[weightKey]bool{}, map[*op.Value]bool{}
	for _, s := range p.segments {
		i := slices.IndexFunc(memory, func(m Memory) bool { return m.Device == s.Device })
		if i < 0 {
			i, memory = len(memory), append(memory, Memory{Device: s.Device})
		}
		m := &memory[i]
		m.Scratch += s.plan.Scratch
		for _, v := range s.Program.Bound() {
			switch bytes := s.plan.Storage[v].Bytes; {
			case v.Source == nil && v.State == nil:
				m.Scratch += bytes
			case v.State != nil && !states[v]:
				m.State, states[v] = m.State+bytes, true
			case v.Source != nil && !weights[s.key(v)]:
				m.Weights, weights[s.key(v)] = m.Weights+bytes, true
			}
		}
	}
	return memory, nil
}
