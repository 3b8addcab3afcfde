package network

import (
	"cmp"
	"slices"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/llm/internal/kv"
	"github.com/heddle/heddle/llm/internal/step"
)

// A microbatch runs a range of a batch's tokens. A pipeline has several, so that one
// can be in each stage; anything else runs the whole batch in one.
type microbatch struct {
	*program
	runner       *graph.Runner
	pickers      []*picker // of a decoder
	kept, scored interval  // of the batch's rows
}

type interval struct{ start, end int }

// within returns the indices of a sorted list's values that lie in the interval.
func (r interval) within(list []int32) interval {
	start, _ := slices.BinarySearch(list, int32(r.start))
	end, _ := slices.BinarySearch(list, int32(r.end))
	return interval{start, end}
}

// set fills the program's inputs with the batch's tokens from start on, as many as it holds.
func (m *microbatch) set(b *step.Batch, start int) (err error) {
	tokens := interval{start, min(start+m.tokens, len(b.Tokens))}
	m.kept = tokens.within(b.Kept)
	m.scored = m.kept.within(b.Scored)
	for name, value := range m.inputs {
		switch name {
		case step.Embeddings:
			err = m.setEmbeddings(b, tokens)
		case step.Embedded: // goes with Embeddings
		case step.TableRows:
			var rows []float32
			if rows, err = m.table.read(b, tokens); err == nil {
				err = graph.Set(m.runner, value, rows)
			}
		case step.Kept:
			err = graph.Set(m.runner, value, m.rebase(b.Kept[m.kept.start:m.kept.end], tokens.start))
		case step.Scored:
			err = graph.Set(m.runner, value, m.rebase(b.Scored[m.scored.start:m.scored.end], m.kept.start))
		case step.Pages, step.WindowPages:
			err = m.setTable(value, b, b.Values(name, 0, 0, nil))
		default:
			err = graph.Set(m.runner, value, b.Values(name, tokens.start, tokens.end, m.scratch))
		}
		if err != nil {
			return err
		}
	}
	if m.settings == none {
		return nil
	}
	settings := b.Sampling[m.scored.start*graph.SampleSettings : m.scored.end*graph.SampleSettings]
	for i := graph.SampleFinite; i < len(settings) && !m.Masked; i += graph.SampleSettings {
		settings[i] = 1 // even -Inf is a fault, unless the model put it there
	}
	return graph.Set(m.runner, m.settings, settings)
}

// setTable sets page tables. Their rows are as long as the context, so where it can, it copies
// only the pages that the sequences have.
func (m *microbatch) setTable(value graph.Value, b *step.Batch, table []int32) error {
	buffer, err := m.runner.Buffer(value)
	if err != nil {
		return err
	}
	if memory := buffer.Bytes(); memory != nil {
		own, width := view.As[int32](memory)[:len(table)], value.Size(1)
		for i, end := range b.Ends {
			copy(own[i*width:], table[i*width:][:kv.PagesFor(int(b.Positions[end-1])+1)])
		}
		table = own
	}
	return graph.Set(m.runner, value, table)
}

// rebase returns indices that count from origin.
func (m *microbatch) rebase(indices []int32, origin int) []int32 {
	for i, index := range indices {
		m.scratch[i] = index - int32(origin)
	}
	return m.scratch[:len(indices)]
}

// setEmbeddings gathers the spans' embeddings, and tells each token its row.
func (m *microbatch) setEmbeddings(b *step.Batch, tokens interval) error {
	value, indices := m.inputs[step.Embeddings], m.scratch[:tokens.end-tokens.start]
	width, rows := value.Size(1), 1
	for i := range indices {
		indices[i] = 0
		if row := b.Embedding(tokens.start + i); len(row) > 0 {
			copy(m.embeddings[rows*width:][:width], row)
			indices[i], rows = int32(rows), rows+1
		}
	}
	return cmp.Or(graph.Set(m.runner, value, m.embeddings[:rows*width]), graph.Set(m.runner, m.inputs[step.Embedded], indices))
}
