package place

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/network"
)

// A Split says how a model is spread over several devices, as in package llm.
type Split struct {
	Tensor      bool
	Stages      int
	Shares      []float64
	GPULayers   int
	CPUExperts  bool
	NoStreaming bool
	UseCPU      bool
}

// layout returns the stages that have layers.
func (f *fitter) layout() network.Layout {
	return slices.DeleteFunc(slices.Clone(f.stages), func(s network.Stage) bool { return s.Layers == 0 })
}

func (f *fitter) isHost(d backend.Device) bool { return f.infos[d].Host }

// samePool reports whether two devices draw on the same memory.
func (f *fitter) samePool(a, b backend.Device) bool {
	return f.infos[a].Pool != "" && f.infos[a].Pool == f.infos[b].Pool
}

// selectDevices sorts the devices by kind, and adds the CPU if it is needed and allowed.
func (f *fitter) selectDevices() (hosts, gpus []backend.Device, err error) {
	if len(f.Devices) > 0 {
		if _, err := (graph.Split{Peers: f.Devices[1:]}).Groups(f.Devices[0]); err != nil {
			return nil, nil, err
		}
	}
	for _, d := range f.Devices {
		if f.infos[d] = d.Info(); f.isHost(d) {
			hosts = append(hosts, d)
		} else {
			gpus = append(gpus, d)
		}
	}
	if hosts != nil || gpus != nil && !(f.Split.UseCPU && f.Split.leavesRestToCPU()) {
		return hosts, gpus, nil
	}
	cpu, err := f.OpenCPU()
	if err != nil {
		return nil, nil, err
	}
	f.infos[cpu], f.Devices = cpu.Info(), append(slices.Clip(f.Devices), cpu)
	return []backend.Device{cpu}, gpus, nil
}

// leavesRestToCPU reports whether a CPU among GPUs gets only what they do not take, rather than a share.
func (s Split) leavesRestToCPU() bool {
	return s.GPULayers > 0 || s.CPUExperts || !s.Tensor && s.Shares == nil
}

// divide makes the stages that the split asks for, with no regard for memory.
func (f *fitter) divide() error {
	hosts, gpus, err := f.selectDevices()
	s, devices, layers, mixed := f.Split, f.Devices, f.model.Layers, hosts != nil && gpus != nil
	switch {
	case err != nil:
		return err
	case s.GPULayers < 0 || s.Stages < 0:
		return errors.New("the numbers of layers and stages cannot be negative")
	case s.GPULayers > 0 && !mixed && !s.UseCPU:
		return errors.New("a number of GPU layers needs both a GPU and the CPU among the devices")
	case s.CPUExperts && hosts == nil:
		return errors.New("keeping experts in host memory needs the CPU among the devices")
	case s.Stages > 0 && !s.Tensor:
		return errors.New("a number of stages needs a tensor split")
	case s.GPULayers > 0 && !mixed:
		f.Logger.Warn("a number of GPU layers has no effect without a GPU")
	case mixed && s.leavesRestToCPU():
		rest := network.Stage{Devices: hosts, Shares: slices.Repeat([]float64{1}, len(hosts)), Layers: max(layers-cmp.Or(s.GPULayers, layers), 0)}
		f.stages, f.onCPUFirst, devices, layers = network.Layout{rest}, true, gpus, layers-rest.Layers
	}
	f.fixed = s.Shares != nil || s.GPULayers > 0 && mixed

	if !s.Tensor {
		s.Stages = len(devices)
	}
	groups, err := graph.Split{Peers: devices[1:], Shares: s.Shares, Stages: s.Stages}.Groups(devices[0])
	var total, before float64
	for _, g := range groups {
		total += sum(g.Shares)
	}
	layersIn := func(share float64) int { return int(math.Round(float64(layers) * share / total)) }
	for _, g := range groups {
		stage := network.Stage{Layers: layersIn(before+sum(g.Shares)) - layersIn(before)}
		if before += sum(g.Shares); s.CPUExperts && mixed {
			stage.Experts = hosts
		}
		for i, share := range g.Shares {
			if share > 0 {
				stage.Devices, stage.Shares = append(stage.Devices, g.Devices[i]), append(stage.Shares, share)
			}
		}
		f.stages = append(f.stages, stage)
	}
	return err
}

func sum(values []float64) (total float64) {
	for _, v := range values {
		total += v
	}
	return total
}

// rebalance moves work off a device that lacks memory, and reports false if it has
// nowhere to go. The CPU takes experts, and then layers, only with spill.
func (f *fitter) rebalance(spill bool) bool {
	if f.fixed {
		return false
	}
	full := slices.IndexFunc(f.stages, func(s network.Stage) bool { return s.Layers > 0 && f.spare(s, nil) < 0 })
	if full < 0 {
		return false
	}
	from := &f.stages[full]
	var weights, cache float64
	free := make([]float64, len(from.Devices))
	for i, d := range from.Devices {
		weights, cache = weights+float64(f.usage[d].Weights), cache+float64(f.usage[d].Cache)
		free[i] = float64(max(f.infos[d].FreeMemory, 1))
	}
	if len(free) > 1 && !slices.Equal(from.Shares, free) {
		from.Shares = free
		return true
	}
	for i := range slices.Backward(f.stages) { // the CPU's last
		to, perLayer := &f.stages[i], (weights+cache)/float64(from.Layers)
		switch {
		case i > 0 || !f.onCPUFirst:
		case !spill || full == 0:
			return false
		case f.spillExperts(from):
			return true
		case from.Streams: // the cache stays
			perLayer = weights / float64(from.Layers)
		}
		moved := int(min(math.Ceil(-f.spare(*from, to.Devices)/perLayer), f.spare(*to, from.Devices)/perLayer, float64(from.Layers)))
		if moved > 0 {
			from.Layers, to.Layers = from.Layers-moved, to.Layers+moved
			return true
		}
	}
	return false
}

// spare returns the bytes that a stage could still take from other devices, with its tensors
// divided as they are. A move within a pool does not change the pool's total, so there only
// the device's own limit counts.
func (f *fitter) spare(s network.Stage, others []backend.Device) float64 {
	least := math.Inf(1)
	for i, d := range s.Devices {
		m := f.usage[d]
		if slices.ContainsFunc(others, func(other backend.Device) bool { return f.samePool(d, other) }) {
			m.Free = f.infos[d].FreeMemory
		}
		least = min(least, float64(m.spare())*sum(s.Shares)/s.Shares[i])
	}
	return least
}
