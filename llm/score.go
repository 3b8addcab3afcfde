package llm

import (
	"context"
	"slices"

	"github.com/heddle/heddle/llm/internal/engine"
	"github.com/heddle/heddle/llm/internal/sample"
	"github.com/heddle/heddle/llm/internal/step"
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
		var row [1]sample.Scored
		sample.Score(row[:], logits, tokens[position+1])
		scores = append(scores, row[0].LogProb)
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
	_, err := m.evaluate(ctx, engine.Request{Prompt: step.Text(tokens), From: from, To: to, Row: row})
	return err
}

// evaluate runs requests that generate nothing, as one call. It submits only enough of
// them to fill the step after the current one.
// After an error the engine may still hand over rows, so their results must not be read.
func (m *Model) evaluate(ctx context.Context, requests ...engine.Request) (usage Usage, err error) {
	var size engine.Size
	for _, r := range requests {
		size.Prompt += r.Prompt.Len()
		if size.Bytes += bytesPerToken * int64(r.Prompt.Len()); r.Hidden {
			size.Bytes += 4 * int64(m.info.Width) // its vector
		}
	}
	ctx, end := context.WithCancel(ctx)
	defer end()
	call, err := m.engine.Admit(ctx, cacheScope(ctx), size)
	if err != nil {
		return usage, err
	}
	var submitted []*engine.Sequence
	for len(requests)+len(submitted) > 0 {
		for ; len(requests) > 0 && len(submitted) < 2*m.info.Parallel; requests = requests[1:] {
			submitted = append(submitted, call.Submit(requests[0]))
		}
		switch finished, err := submitted[0].Finished(); {
		case err != nil:
			return usage, err
		case finished:
			usage.Reused, submitted = usage.Reused+submitted[0].Reused(), submitted[1:]
		default:
			call.Wait()
		}
	}
	usage.Prompt = size.Prompt
	return usage, nil
}
