package network

import (
	"cmp"
	"slices"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/llm/internal/engine"
)

// A lane runs a stretch of a batch's tokens. A pipeline has several, so that one
// can be in each stage; anything else runs the whole batch in one.
type lane struct {
	*program
	runner       *graph.Runner
	kept, scored span    // of the batch's rows
	rows         []int32 // scratch
}

type span struct{ start, end int }

// within returns the span of a rising list whose values lie in s.
func (s span) within(list []int32) span {
	start, _ := slices.BinarySearch(list, int32(s.start))
	end, _ := slices.BinarySearch(list, int32(s.end))
	return span{start, end}
}

// set gives the lane the batch's tokens from start on, as many as it holds.
func (l *lane) set(b *engine.Batch, start int) error {
	tokens := span{start, min(start+l.tokens, len(b.Tokens))}
	l.kept = tokens.within(b.Kept)
	l.scored = l.kept.within(b.Scored)
	err := cmp.Or(
		l.setPart(l.Tokens, b.Tokens, tokens, 0),
		l.setPart(l.Positions, b.Positions, tokens, 0),
		l.setPart(l.Sequences, b.Sequences, tokens, 0),
		l.setPart(l.Segments, b.Segments, tokens, 0),
		l.setPart(l.Ends, b.Ends, span{0, len(b.Ends)}, 0),
		l.setPart(l.Pages, b.Pages, span{0, len(b.Pages)}, 0),
		l.setPart(l.WindowPages, b.WindowPages, span{0, len(b.WindowPages)}, 0),
		l.setPart(l.Slots.From, b.From, tokens, 0),
		l.setPart(l.Slots.To, b.To, tokens, 0),
		l.setPart(l.Kept, b.Kept, l.kept, tokens.start),
		l.setPart(l.Scored, b.Scored, l.scored, l.kept.start),
	)
	if err != nil || l.settings == none {
		return err
	}
	return graph.Set(l.runner, l.settings, view.As[float32](view.Bytes(b.Sampling[l.scored.start:l.scored.end])))
}

// setPart sets an input, if the program has it, to a span of a list less an origin.
func (l *lane) setPart(input graph.Value, list []int32, s span, origin int) error {
	if input == none {
		return nil
	}
	part := list[s.start:s.end]
	if origin != 0 {
		for i, row := range part {
			l.rows[i] = row - int32(origin)
		}
		part = l.rows[:len(part)]
	}
	return graph.Set(l.runner, input, part)
}
