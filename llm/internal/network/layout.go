package network

import (
	"slices"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph"
)

// A Layout is a pipeline. Its first stage also holds the embedding, and its last
// the output matrix.
type Layout []Stage

// A Stage is one or more layers on a device, or on several that divide each tensor.
type Stage struct {
	Devices []backend.Device
	Shares  []float64 // of each tensor
	Layers  int
}

// devicesOf returns the devices that hold a layer.
func (l Layout) devicesOf(layer int) []backend.Device {
	for _, s := range l {
		if layer -= s.Layers; layer < 0 {
			return s.Devices
		}
	}
	return nil
}

// arguments returns what a graph that is placed by devicesOf is compiled with.
func (l Layout) arguments() (main backend.Device, options *graph.Options) {
	var all Stage
	for _, s := range l {
		all.Devices, all.Shares = slices.Concat(all.Devices, s.Devices), slices.Concat(all.Shares, s.Shares)
	}
	return all.Devices[0], &graph.Options{Split: graph.Split{Peers: all.Devices[1:], Shares: all.Shares}}
}
