package place

import (
	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph"
)

// planProjector adds a model's projector to the needs.
func (f *fitter) planProjector(needs map[backend.Device]graph.Memory) error {
	images := f.model.Images
	if images == nil {
		return nil
	}
	f.Projector = f.firstGPU()
	plan, err := images.Graph.Plan(f.Projector, nil, images.Output)
	for _, m := range plan {
		need := needs[m.Device]
		need.Weights, need.Scratch = need.Weights+m.Weights, need.Scratch+m.Scratch
		needs[m.Device] = need
	}
	return err
}

// firstGPU returns the first GPU that has a layer, or else the first device.
func (f *fitter) firstGPU() backend.Device {
	layout := f.layout()
	if len(layout) > 1 && f.isHost(layout[0].Devices[0]) && !f.isHost(layout[1].Devices[0]) {
		return layout[1].Devices[0]
	}
	return layout[0].Devices[0]
}
