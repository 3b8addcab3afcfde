package model

import (
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/step"
	"github.com/heddle/heddle/tensor"
)

// A Table is a tensor that stays in its file, since each token needs only a few of its
// many rows. The host reads those before each step, as [step.TableRows].
type Table struct {
	Name string
	Rows int // for each token

	// Choose sets the rows for the last token of a text.
	Choose func(rows []int, text []int32)
}

// TableSource returns the tensor of a model that was opened, or nil if it has no Table.
func (m *Model) TableSource() tensor.Source {
	if m.Table == nil {
		return nil
	}
	return m.weights[m.Table.Name]
}

// TableRows gives each token's rows of the model's Table, side by side.
func (b Builder) TableRows() graph.Value {
	delete(b.unused, b.Table.Name)
	return b.Input(step.TableRows)
}
