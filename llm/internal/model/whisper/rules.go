package whisper

import (
	"math"
	"slices"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/step"
)

var never = float32(math.Inf(-1))

// applyRules rules out the tokens that the step's inputs forbid. It also rules out all
// text where the timestamps together are likelier than any other one token, since a
// time's probability is spread over its neighbours.
func (w *whisper) applyRules(b model.Builder, logits graph.Value) graph.Value {
	g, first := b.Graph, int(w.FirstTimestamp)
	scored := func(name step.Input) graph.Value {
		return model.Pick(model.Pick(b.Input(name), b.Input(step.Kept)), b.Input(step.Scored))
	}
	masks := graph.Const(g, w.masks(), int(step.TextRules), first)
	text := logits.Slice(1, 0, first).Add(masks.Gather(0, scored(step.Texts)))

	index := g.Range(w.Positions + 1)
	inRange := index.GreaterEqual(scored(step.TimesFrom).Unsqueeze(1)).Mul(index.Less(scored(step.TimesTo).Unsqueeze(1)))
	times := inRange.Where(logits.Slice(1, first, b.Vocabulary), g.Scalar(never))

	best := text.Max(1).Maximum(g.Scalar(-math.MaxFloat32)).Unsqueeze(1)
	odds := times.Sub(best).Exp().Sum(1).Unsqueeze(1)
	return odds.Greater(g.Scalar(1)).Where(g.Scalar(never), text).Concat(1, times)
}

// masks returns a row for each step.TextRule, to be added to the logits before the timestamps.
func (w *whisper) masks() []float32 {
	width := int(w.FirstTimestamp)
	masks := slices.Repeat([]float32{never}, int(step.TextRules)*width)
	row := func(rule step.TextRule) []float32 { return masks[int(rule)*width:][:width] }
	allowText := func(rule step.TextRule, except []int) {
		clear(row(rule)[:w.End+1])
		for _, id := range except {
			if 0 <= id && id <= int(w.End) {
				row(rule)[id] = never
			}
		}
	}
	clear(row(step.AnyToken))
	allowText(step.TextOrEnd, w.suppressed)
	allowText(step.OpeningText, slices.Concat(w.suppressed, w.suppressedFirst))
	row(step.EndOnly)[w.End] = 0
	return masks
}
