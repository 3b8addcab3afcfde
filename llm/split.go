package llm

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/llm/internal/network"
)

// A Split says how a model is spread over several devices.
//
// The zero value is a pipeline, in which each device has a stretch of the layers.
// The stretches are equal as far as memory allows, except that a CPU among GPUs
// gets only the layers that they cannot hold.
type Split struct {
	// Tensor makes the devices divide every layer instead, which speeds up a single
	// stream but needs a fast link between them.
	Tensor bool

	// Stages, with Tensor, makes a pipeline of so many equal groups of devices.
	Stages int

	// Shares fixes the proportions, with a number for each device.
	Shares []float64

	// GPULayers, if not 0, is the number of layers that the GPUs get. The CPU, which
	// must be among the devices and has no entry in Shares, gets the rest.
	GPULayers int

	// CPUExperts keeps the routed experts of every layer in host memory and computes
	// them there, so that a small GPU can run the rest of a large mixture. The CPU must
	// be among the devices, and has no entry in Shares.
	CPUExperts bool
}

// An arrangement is a layout that is still being fitted to memory. Any of its
// stages may be empty.
type arrangement struct {
	stages  network.Layout
	reserve bool // the first stage is the CPU's, for what the others do not take
	fixed   bool // by the user
}

func (s Split) arrange(devices []backend.Device, layers int) (a arrangement, err error) {
	var hosts, others []backend.Device
	for i, d := range devices {
		switch {
		case d == nil:
			return a, errors.New("a device is nil")
		case slices.Index(devices, d) != i:
			return a, fmt.Errorf("the device %s is listed twice; open it twice to split it", d.Info().Name)
		case d.Info().Host:
			hosts = append(hosts, d)
		default:
			others = append(others, d)
		}
	}
	mixed := hosts != nil && others != nil
	switch {
	case s.GPULayers < 0 || s.Stages < 0:
		return a, errors.New("the numbers of layers and stages cannot be negative")
	case s.GPULayers > 0 && !mixed:
		return a, errors.New("a number of GPU layers needs both a GPU and the CPU among the devices")
	case s.CPUExperts && hosts == nil:
		return a, errors.New("keeping experts in host memory needs the CPU among the devices")
	case s.Stages > 0 && !s.Tensor:
		return a, errors.New("a number of stages needs a tensor split")
	case s.GPULayers > 0 || mixed && (s.CPUExperts || !s.Tensor && s.Shares == nil):
		reserve := network.Stage{Devices: hosts, Shares: equalShares(hosts), Layers: max(layers-cmp.Or(s.GPULayers, layers), 0)}
		a.stages, a.reserve, devices, layers = network.Layout{reserve}, true, others, layers-reserve.Layers
	}
	a.fixed = s.Shares != nil || s.GPULayers > 0

	shares, stages := s.Shares, len(devices)
	if shares == nil {
		shares = equalShares(devices)
	}
	if s.Tensor {
		stages = max(s.Stages, 1)
	}
	if len(shares) != len(devices) || !(slices.Min(shares) >= 0 && slices.Max(shares) > 0 && slices.Max(shares) <= math.MaxFloat32) {
		return a, fmt.Errorf("the shares %v must be %d finite numbers, none negative and not all zero", shares, len(devices))
	}
	if len(devices)%stages != 0 {
		return a, fmt.Errorf("%d devices do not divide into %d stages", len(devices), stages)
	}
	width := len(devices) / stages
	layersBefore := func(device int) int { return int(math.Round(float64(layers) * sum(shares[:device]) / sum(shares))) }
	for first := 0; first < len(devices); first += width {
		stage := network.Stage{Layers: layersBefore(first+width) - layersBefore(first)}
		if s.CPUExperts && mixed {
			stage.Experts = hosts
		}
		for i := first; i < first+width; i++ {
			if shares[i] > 0 {
				stage.Devices, stage.Shares = append(stage.Devices, devices[i]), append(stage.Shares, shares[i])
			}
		}
		a.stages = append(a.stages, stage)
	}
	return a, nil
}

func equalShares(devices []backend.Device) []float64 {
	return slices.Repeat([]float64{1}, len(devices))
}

func sum(values []float64) (total float64) {
	for _, v := range values {
		total += v
	}
	return total
}

// layout returns the stages that have layers.
func (a *arrangement) layout() network.Layout {
	return slices.DeleteFunc(slices.Clone(a.stages), func(s network.Stage) bool { return s.Layers == 0 })
}

// relieve moves work off a device that lacks memory, and reports false if it has
// nowhere to go. The reserve takes layers only with spill.
func (a *arrangement) relieve(memory map[backend.Device]Memory, spill bool) bool {
	if a.fixed {
		return false
	}
	// spare is what a stage could still take, with its tensors divided as they are.
	spare := func(s network.Stage) float64 {
		least := math.Inf(1)
		for i, d := range s.Devices {
			least = min(least, float64(memory[d].spare())*sum(s.Shares)/s.Shares[i])
		}
		return least
	}
	full := slices.IndexFunc(a.stages, func(s network.Stage) bool { return s.Layers > 0 && spare(s) < 0 })
	if full < 0 {
		return false
	}
	from := &a.stages[full]
	var held float64
	free := make([]float64, len(from.Devices))
	for i, d := range from.Devices {
		held, free[i] = held+float64(memory[d].Weights+memory[d].Cache), float64(max(memory[d].Free, 1))
	}
	if len(free) > 1 && !slices.Equal(from.Shares, free) {
		from.Shares = free
		return true
	}
	perLayer := held / float64(from.Layers)
	for i := range slices.Backward(a.stages) { // the reserve last
		to := &a.stages[i]
		moved := int(min(math.Ceil(-spare(*from)/perLayer), spare(*to)/perLayer, float64(from.Layers)))
		if moved > 0 && (i > 0 || !a.reserve || spill) {
			from.Layers, to.Layers = from.Layers-moved, to.Layers+moved
			return true
		}
	}
	return false
}
