package place

import (
	"strings"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/llm/internal/draft"
	"github.com/heddle/heddle/llm/internal/model"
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
	return draft.Estimate(devices, draft.Shape{Experts: m.Experts, Chosen: m.Chosen, Routed: routed / all, Recurrent: m.Recurrent})
}

// weightsRead returns about how many weights one token reads, and how many of them are its experts'.
func weightsRead(m *model.Model) (all, routed float64) {
	for _, t := range m.Tensors {
		switch n := float64(t.Shape.Elements()); {
		case m.Experts > 0 && strings.Contains(t.Name, "_exps."):
			routed += n * float64(m.Chosen) / float64(m.Experts)
		case t.Name != model.OutputName: // it is read in place of the embedding
			all += n
		}
	}
	return all + routed, routed
}
