package graph

import (
	"slices"

	"github.com/heddle/heddle/backend"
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
	of := func(d backend.Device) *Memory {
		if !slices.ContainsFunc(memory, func(m Memory) bool { return m.Device == d }) {
			memory = append(memory, Memory{Device: d})
		}
		return &memory[slices.IndexFunc(memory, func(m Memory) bool { return m.Device == d })]
	}
	counted := map[weightKey]bool{}
	for _, s := range p.allSegments() {
		if m := of(s.Device); !s.borrows() {
			m.Scratch += s.plan.Scratch
		}
		for _, v := range s.Program.Weights {
			if !counted[s.key(v)] {
				counted[s.key(v)] = true
				of(s.Device).Weights += s.plan.Storage[v].Bytes
			}
		}
	}
	for device, bytes := range sharedScratch(p.allSegments()) {
		of(device).Scratch += bytes
	}
	for _, b := range p.buffers {
		if b.value.State != nil {
			of(b.device).State += b.Bytes
		} else if _, borrowed := p.lender(b); !borrowed {
			of(b.device).Scratch += b.Bytes
		}
	}
	return memory, nil
}
