package llm

import (
	"context"
	"slices"

	"github.com/heddle/heddle/llm/internal/engine"
	"github.com/heddle/heddle/llm/internal/step"
)

// Logits returns the model's prediction after each of tokens[from:], as a logit
// for every token of the vocabulary. See [Options.AllLogits].
func (m *Model) Logits(ctx context.Context, tokens []Token, from int) ([][]float32, error) {
	var rows [][]float32
	err := m.predict(ctx, tokens, engine.Request{From: from, To: len(tokens), Row: func(_ int, logits []float32) {
		rows = append(rows, slices.Clone(logits))
	}})
	if err != nil {
		return nil, err
	}
	return rows, nil
}

// Score returns the log-probability of each of tokens[from:], given those before
// it. The first token has none, so from is at least 1. See [Options.AllLogits].
func (m *Model) Score(ctx context.Context, tokens []Token, from int) ([]float32, error) {
	all := make([]step.LogProb, len(tokens))
	err := m.predict(ctx, tokens, engine.Request{From: from - 1, To: len(tokens) - 1, LogProbs: func(position int) []step.LogProb {
		return all[position+1:][:1]
	}})
	if err != nil {
		return nil, err
	}
	scores := make([]float32, len(tokens)-from)
	for i := range scores {
		scores[i] = all[from+i].Value
	}
	return scores, nil
}

func (m *Model) predict(ctx context.Context, tokens []Token, r engine.Request) error {
	if err := m.checkGenerates(); err != nil {
		return err
	}
	if err := m.check(tokens, 0); err != nil {
		return err
	}
	if r.From < 0 || r.From >= r.To {
		return invalid("from is out of range for %d tokens", len(tokens))
	}
	r.Prompt = step.Text(tokens)
	_, err := m.evaluate(ctx, r)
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
