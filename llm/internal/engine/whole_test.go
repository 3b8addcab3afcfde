package engine

import (
	"fmt"
	"testing"

	"github.com/heddle/heddle/llm/internal/step"
)

func TestAStepNeverEndsInAWholeSpan(t *testing.T) {
	c := roomy
	c.Whole = c.Batch - c.Parallel
	e := start(t, c, func(b *step.Batch) error {
		for i, end := range b.Ends {
			if before, after := b.Prompts[i].Around(int(b.Positions[end-1]) + 1); before != after {
				return fmt.Errorf("a step ends between %d and %d", before, after)
			}
		}
		return nil
	})
	requests := []Request{continuing(count(900, 3), 100)}
	for _, lead := range []int{1, 20, 63, 64, 70} {
		r := continuing(nil, 5)
		r.Prompt = step.Prompt{
			{Tokens: count(lead, lead)}, {Tokens: count(200, c.Whole), Whole: true}, {Tokens: count(300, 40), Whole: true}, {Tokens: count(400, 2)},
		}
		requests = append(requests, r)
	}
	for _, s := range submit(t, t.Context(), e, requests...) {
		expect(t, s)
	}
}
