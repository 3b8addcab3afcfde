package place

import (
	"math"
	"slices"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/llm/internal/network"
)

// usesHost reports whether a CPU has a part of the model.
func (f *fitter) usesHost() bool {
	return f.spiltExperts() > 0 || slices.ContainsFunc(f.layout(), func(s network.Stage) bool { return slices.ContainsFunc(s.Devices, f.isHost) })
}

// spiltExperts counts the GPUs' layers whose experts are in host memory.
func (f *fitter) spiltExperts() (layers int) {
	for _, s := range f.stages {
		if s.Experts != nil && f.model.Experts > 0 {
			layers += max(s.Layers-s.OwnExperts, 0)
		}
	}
	return layers
}

// spillExperts moves the experts of some more of a stage's layers to the CPU, and reports false if
// that cannot help. A token reads few of them, so they cost the CPU less than any other weights.
// It errs towards too few, since the next plan shows what is still missing.
func (f *fitter) spillExperts(s *network.Stage) bool {
	cpu, own := f.stages[0], s.Layers
	if s.Experts != nil {
		own = min(s.OwnExperts, own)
	}
	missing, perLayer := -f.spare(*s, cpu.Devices), float64(f.model.ExpertBytes())
	if own == 0 || perLayer == 0 || missing <= 0 || f.spare(cpu, s.Devices) < perLayer {
		return false
	}
	s.Experts, s.OwnExperts = cpu.Devices, max(own-int(math.Max(missing/perLayer, 1)), 0)
	return true
}

// fitStreaming is fit. If the CPU has a part, it first tries to have the GPUs stream that. They
// then need room for the weights in transit, and for the cache of the CPU's layers.
func (f *fitter) fitStreaming(leastContext int, spill bool) (bool, error) {
	if !f.canStream() || !spill && !f.usesHost() {
		return f.fit(leastContext, spill)
	}
	before := slices.Clone(f.stages)
	for i := 1; i < len(f.stages); i++ {
		f.stages[i].Streams = true
	}
	if fits, err := f.fit(contextWorthSpilling, spill); err != nil || fits && (!spill || f.cacheLeavesRoom()) {
		return fits, err
	}
	f.stages = before
	return f.fit(leastContext, spill)
}

func (f *fitter) canStream() bool {
	if !f.onCPUFirst || f.Split.NoStreaming || f.Split.Tensor || len(f.stages[0].Devices) > 1 || f.infos[f.stages[0].Devices[0]].Remote {
		return false
	}
	return !slices.ContainsFunc(f.stages[1:], func(s network.Stage) bool {
		return slices.ContainsFunc(s.Devices, func(d backend.Device) bool { return !f.infos[d].Streams || f.infos[d].Remote })
	})
}

// cacheLeavesRoom reports whether the cache of the CPU's layers takes little of the GPU that keeps it.
// A larger one would drive out so many layers that decode would suffer.
func (f *fitter) cacheLeavesRoom() bool {
	const most = 0.25
	i := slices.IndexFunc(f.stages, func(s network.Stage) bool { return s.Streams && s.Layers > 0 })
	if i < 0 {
		return false
	}
	m, guests := f.usage[f.stages[i].Devices[0]], float64(f.stages[0].Layers)
	return float64(m.Cache)*guests/(guests+float64(m.Layers)) <= most*float64(m.Free)
}
