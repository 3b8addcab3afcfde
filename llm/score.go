package llm

import (
	"context"
	"slices"

	"github.com/heddle/heddle/llm/internal/engine"
	"github.com/heddle/heddle/llm/internal/sample"
)

// Logits returns the model's prediction after each of tokens[from:], as a logit
// for every token of the vocabulary. See [Options.AllLogits].
func (m *Model) Logits(ctx context.Context, tokens []Token, from int) ([][]float32, error) {
	var rows [][]float32
	err := m.predict(ctx, tokens, from, len(tokens), func(_ int, logits []float32) {
		rows = append(rows, slices.Clone(logits))
	})
	if err != nil {
		return nil, err
	}
	return rows, nil
}

// Score returns the log-probability of each of tokens[from:], given those before
// it. The first token has none, so from is at least 1. See [Options.AllLogits].
func (m *Model) Score(ctx context.Context, tokens []Token, from int) ([]float32, error) {
	tokens = slices.Clone(tokens) // the engine may outlast a cancelled call
	var scores []float32
	err := m.predict(ctx, tokens, from-1, len(tokens)-1, func(position int, logits []float32) {
		scores = append(scores, sample.LogProbs(logits, tokens[position+1], nil))
	})
	if err != nil {
		return nil, err
	}
	return scores, nil
}

func (m *Model) predict(ctx context.Context, tokens []Token, from, to int, row func(int, []float32)) error {
	if err := m.checkGenerates(); err != nil {
		return err
	}
	if err := m.check(tokens, 0); err != nil {
		return err
	}
	if from < 0 || from >= to {
		return invalid("from is out of range for %d tokens", len(tokens))
	}
	_, err := m.evaluate(ctx, engine.Request{Prompt: tokens, From: from, To: to, Row: row})
	return err
}

// evaluate runs requests that generate nothing. It queues enough of them to fill
// the step after the current one, so that other calls get their turns in between.
// After an error the engine may still hand over rows, so their results must not be read.
func (m *Model) evaluate(ctx context.Context, requests ...engine.Request) (usage Usage, err error) {
	ctx, abandon := context.WithCancel(ctx)
	defer abandon()
	var queued []*engine.Job
	for submitted := 0; submitted < len(requests) || len(queued) > 0; queued = queued[1:] {
		for ; submitted < len(requests) && len(queued) < 2*m.info.Parallel; submitted++ {
			r := requests[submitted]
			r.Admitted = submitted > 0
			job, err := m.engine.Submit(ctx, r)
			if err != nil {
				return usage, err
			}
			queued = append(queued, job)
			usage.Prompt += len(r.Prompt)
		}
		if err := queued[0].Wait(); err != nil {
			return usage, err
		}
		usage.Reused += queued[0].Reused()
	}
	return usage, nil
}
