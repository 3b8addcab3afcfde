package place

import (
	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph"
)

// planProjector adds a model's projector to the needs of the first GPU that has a
// layer, or else of the first device.
func (f *fitter) planProjector(needs map[backend.Device]graph.Memory) error {
	images := f.model.Images
	if images == nil {
		return nil
	}
	layout := f.layout()
	f.Projector = layout[0].Devices[0]
	if len(layout) > 1 && f.isHost(f.Projector) && !f.isHost(layout[1].Devices[0]) {
		f.Projector = layout[1].Devices[0]
	}
	plan, err := images.Graph.Plan(f.Projector, nil, images.Output)
	for _, m := range plan {
		need := needs[m.Device]
		need.Weights, need.Scratch = need.Weights+m.Weights, need.Scratch+m.Scratch
		needs[m.Device] = need
	}
	return err
}
