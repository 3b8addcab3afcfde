package llm

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/heddle/heddle/llm/internal/engine"
	"github.com/heddle/heddle/llm/internal/pipeline"
	"github.com/heddle/heddle/llm/internal/step"
	"github.com/heddle/heddle/llm/internal/tokenizer"
)

// A Class is one of a model's labels, with its score for some input.
type Class struct {
	Label string  `json:"label"`
	Score float32 `json:"score"`
}

// ClassifyOptions steer [Model.Classify] and [Model.ClassifyPairs].
type ClassifyOptions struct {
	Truncate bool // cut an input that is too long, the longer text of a pair first, instead of refusing it
	Logits   bool // give the model's logits as the scores
}

// Labels returns the labels of a model that classifies or tags, in the model's order.
func (m *Model) Labels() []string {
	if !m.info.Classifies && !m.info.Tags {
		return nil
	}
	return slices.Clone(m.head.Labels)
}

// Classify returns all the model's labels for each text, best first. It needs a model
// for which [Info.Classifies] is true.
//
// The scores are those of transformers' pipeline: probabilities that sum to 1, or
// one for each label alone if the model has a single label or was trained to give
// several. A regression's are its values.
func (m *Model) Classify(ctx context.Context, texts []string, options *ClassifyOptions) ([][]Class, Usage, error) {
	o := orZero(options)
	return m.classify(ctx, len(texts), o, func(i int) (step.Prompt, error) {
		tokens, err := m.encodeText(ctx, texts[i], tokenizer.Options{AddSpecial: true}, o.Truncate)
		if err == nil {
			err = m.check(tokens, 0)
		}
		return step.Text(tokens), numbered("text", i, err)
	})
}

// ClassifyPairs is [Model.Classify] for a model that reads two texts, such as a premise and a hypothesis.
func (m *Model) ClassifyPairs(ctx context.Context, pairs [][2]string, options *ClassifyOptions) ([][]Class, Usage, error) {
	o := orZero(options)
	return m.classify(ctx, len(pairs), o, func(i int) (step.Prompt, error) {
		first, err := m.encodeHalf(ctx, pairs[i][0])
		if err != nil {
			return nil, err
		}
		prompt, err := m.pair(ctx, first, pairs[i][1], o.Truncate)
		return prompt, numbered("pair", i, err)
	})
}

func (m *Model) classify(ctx context.Context, n int, o ClassifyOptions, encode func(int) (step.Prompt, error)) ([][]Class, Usage, error) {
	if m.info.Tags {
		return nil, Usage{}, invalid("the model labels tokens and not texts, so it is for Tag")
	} else if !m.info.Classifies {
		return nil, Usage{}, invalid("the model has no head that labels texts, so it cannot classify")
	}
	rows, usage, err := m.logitsOfTexts(ctx, n, encode)
	if err != nil {
		return nil, Usage{}, err
	}
	results := make([][]Class, n)
	for i, row := range rows {
		// They are ranked by logit, since probabilities near 0 and 1 round to ties.
		order := make([]int, len(row))
		for label := range order {
			order[label] = label
		}
		slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(row[b], row[a]) })
		switch problem := m.embedder.Problem; {
		case o.Logits || problem == pipeline.Regression:
		case problem == pipeline.AnyLabels || len(row) == 1:
			sigmoid(row)
		default:
			softmax(row)
		}
		for _, label := range order {
			results[i] = append(results[i], Class{m.head.Labels[label], row[label]})
		}
	}
	return results, usage, nil
}

// logitsOfTexts returns those of the model's labels for each of n inputs.
func (m *Model) logitsOfTexts(ctx context.Context, n int, encode func(int) (step.Prompt, error)) ([][]float32, Usage, error) {
	prompts, err := encodeAll(n, encode)
	if err != nil {
		return nil, Usage{}, err
	}
	rows, requests := make([][]float32, n), make([]engine.Request, n)
	for i, prompt := range prompts {
		position := 0
		if !m.embedder.encoder { // only a decoder's last token has seen all the others
			position = prompt.Len() - 1
		}
		requests[i] = engine.Request{Prompt: prompt, Hidden: true, From: position, To: position + 1, Row: func(_ int, row []float32) { rows[i] = slices.Clone(row) }}
	}
	usage, err := m.evaluate(ctx, requests...)
	if err == nil {
		err = checkFinite(rows...)
	}
	return rows, usage, err
}

// numbered says which of a call's inputs has an error, if it has one.
func numbered(input string, index int, err error) error {
	if err == nil || err == context.Canceled || err == context.DeadlineExceeded {
		return err
	}
	return fmt.Errorf("%s %d: %w", input, index+1, err)
}

func sigmoid(logits []float32) {
	for i, x := range logits {
		logits[i] = float32(1 / (1 + math.Exp(-float64(x))))
	}
}

func softmax(logits []float32) {
	greatest, total := float64(slices.Max(logits)), 0.0
	for _, x := range logits {
		total += math.Exp(float64(x) - greatest)
	}
	for i, x := range logits {
		logits[i] = float32(math.Exp(float64(x)-greatest) / total)
	}
}
