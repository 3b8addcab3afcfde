package place

import (
	"errors"
	"fmt"
	"strings"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/draft"
	"github.com/heddle/heddle/llm/internal/engine"
	"github.com/heddle/heddle/llm/internal/kv"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/network"
)

// leastVerified rows give most of the gain of speculation, and take little memory.
const leastVerified = 8

// verified returns the most rows of a step with drafts. Beyond them, a row costs nearly its share of the step.
func (o *Options) verified(m *model.Model, d defaults) int {
	switch {
	case o.NoSpeculation || !m.Generates():
		return 0
	case d.overlap:
		return 2 * (draft.MaxDrafts + 1)
	}
	return draft.MaxDrafts + 1
}

// A Drafter is the network of a model's [model.Model.Drafter], if it has one and speculates.
type Drafter struct {
	Network *network.Network
	Sizes   draft.Sizes
}

// ErrDrafter marks an error as one of the drafter, without which the model may run.
var ErrDrafter = errors.New("the draft model")

// planDrafter adds the model's drafter to the needs. An MTP block lies as the model does, and
// a smaller model goes whole to one device.
func (f *fitter) planDrafter(needs map[backend.Device]graph.Memory) error {
	d, layout := f.model.Drafter, f.layout()
	if f.Drafter = (Drafter{}); d == nil || f.Config.Verified == 0 {
		return nil
	}
	d.QuantizedCache = f.model.QuantizedCache
	c := drafterConfig(d, f.Config)
	if !d.MTP {
		layout = network.Layout{{Devices: []backend.Device{f.firstGPU()}, Shares: []float64{1}, Layers: d.Layers}}
	}
	plan := func(m *model.Model) (*network.Network, map[backend.Device]graph.Memory, error) {
		n, err := network.New(m, c, layout)
		if err != nil {
			return nil, nil, err
		}
		memory, err := n.Plan()
		return n, memory, err
	}
	n, own, err := plan(d)
	var shared map[backend.Device]graph.Memory
	if err == nil && d.MTP {
		_, shared, err = plan(d.Shared())
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrDrafter, err)
	}
	for device, m := range own {
		need := needs[device]
		need.Weights, need.State, need.Scratch = need.Weights+m.Weights-shared[device].Weights, need.State+m.State, need.Scratch+m.Scratch
		needs[device] = need
	}
	memory := c.Memory()
	memory.PageLocal = d.MTP // such a block's only state is that of a group in its index
	f.Drafter = Drafter{n, draft.Sizes{
		Context: c.Context, Batch: c.Batch, Parallel: c.Parallel, TableWidth: c.TableWidth(), Memory: memory,
		Vocabulary: min(d.Vocabulary, f.model.Vocabulary), Width: d.CarriedWidth(),
	}}
	return nil
}

// drafterConfig sizes a drafter for as many streams as can have a draft each. An MTP block keeps
// up with every step. A smaller model reads a chunk in a step, which bounds the delay to streams.
func drafterConfig(d *model.Model, target engine.Config) engine.Config {
	c := engine.Config{
		Context: target.Context, Batch: target.Batch, Chunk: target.Chunk, Parallel: min(target.Parallel, max(target.Verified/2, 1)),
		Window: d.Window, Recurrent: d.Recurrent, Embeddings: d.MTP,
	}
	if !d.MTP {
		c.Context, c.Batch = min(c.Context, d.Context), max(min(c.Chunk, c.Batch), target.Verified)
	}
	c.Scored, c.Pages = c.Parallel, min(target.Pages, c.Parallel*kv.PagesFor(c.Context))
	return c
}

// costs estimates the times of steps on the devices that have a part of the model.
func (f *fitter) costs() draft.Costs {
	var devices []backend.Info
	for device, m := range f.usage {
		if m.Layers > 0 || m.Weights > 0 {
			devices = append(devices, f.infos[device])
		}
	}
	m := f.model
	all, routed := weightsRead(m)
	shape := draft.Shape{Experts: m.Experts, Chosen: m.Chosen, Routed: routed / all, Recurrent: m.Recurrent}
	if d := m.Drafter; d != nil {
		own, _ := weightsRead(d)
		if shape.DrafterWeights, shape.DrafterLayers = own/all, float64(d.Layers)/float64(m.Layers); d.MTP {
			shape.DrafterLayers = 1 / float64(m.Layers)
		}
	}
	return draft.Estimate(devices, shape)
}

// weightsRead returns about how many weights one token reads, and how many of them are its experts'.
func weightsRead(m *model.Model) (all, routed float64) {
	for _, t := range m.Tensors {
		switch n := float64(t.Shape.Elements()); {
		case m.Experts > 0 && strings.Contains(t.Name, "_exps."):
			routed += n * float64(m.Chosen) / float64(m.Experts)
		case m.Table != nil && t.Name == m.Table.Name:
		case t.Name != model.OutputName: // it is read in place of the embedding
			all += n
		}
	}
	return all + routed, routed
}
