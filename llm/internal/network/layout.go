package network

import (
	"slices"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/model"
)

// A Layout is a pipeline. Its first stage also holds the embedding, and its last
// the output matrix.
type Layout []Stage

// A Stage is one or more layers on a device, or on several that divide each tensor.
type Stage struct {
	Devices []backend.Device
	Shares  []float64 // of each tensor
	Layers  int

	Experts    []backend.Device // hold the layers' routed experts, if Devices do not,
	OwnExperts int              // but for those of so many of the last layers

	// Streams is set for a GPU that takes over the CPU's work in a large batch. The first has the CPU's states.
	Streams bool
}

// devicesOf returns the devices that hold a part of the model.
func (l Layout) devicesOf(site model.Site) []backend.Device {
	for _, s := range l {
		if site.Layer -= s.Layers; site.Layer >= 0 {
			continue
		}
		if site.Experts && s.Experts != nil && -site.Layer > s.OwnExperts {
			return s.Experts
		}
		return s.Devices
	}
	return nil
}

// arguments returns the main device and the options for compiling a graph in this layout.
func (l Layout) arguments() (main backend.Device, options *graph.Options) {
	var all Stage
	for _, s := range l {
		all.Devices, all.Shares = slices.Concat(all.Devices, s.Devices), slices.Concat(all.Shares, s.Shares)
	}
	options = &graph.Options{Split: graph.Split{Peers: all.Devices[1:], Shares: all.Shares}, States: l.streamer()}
	if options.States == nil {
		options.Streaming = graph.StreamNever
	}
	return all.Devices[0], options
}

// streamer returns the first GPU that streams, or nil.
func (l Layout) streamer() backend.Device {
	if i := slices.IndexFunc(l, func(s Stage) bool { return s.Streams }); i >= 0 {
		return l[i].Devices[0]
	}
	return nil
}

// output returns the device that gathers the logits: the first with a share of the last stage.
func (l Layout) output() backend.Device {
	last := l[len(l)-1]
	return last.Devices[max(slices.IndexFunc(last.Shares, func(share float64) bool { return share > 0 }), 0)]
}
