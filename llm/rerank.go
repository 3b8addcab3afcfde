package llm

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm/internal/pipeline"
	"github.com/heddle/heddle/llm/internal/step"
	"github.com/heddle/heddle/llm/internal/tokenizer"
)

// RerankOptions steer [Model.Rerank].
type RerankOptions struct {
	Truncate bool // cut a pair that is too long, the longer text first, instead of refusing it

	// Instruction tells Qwen3-Reranker what makes a document relevant. Its own is about web search.
	Instruction string
}

// Rerank scores how well each document answers the query, with a model for which
// [Info.Reranks] is true. The scores are logits: higher is better.
func (m *Model) Rerank(ctx context.Context, query string, documents []string, options *RerankOptions) ([]float32, Usage, error) {
	if !m.info.Reranks {
		return nil, Usage{}, invalid("the model has no head that gives one score, so it cannot rerank")
	}
	o := orZero(options)
	if o.Instruction != "" && (m.question == nil || m.question.instruction == "") {
		return nil, Usage{}, invalid("the model takes no instruction")
	}
	// What cannot matter of the query is dropped here, and not for each document.
	first, spans, whole, err := m.tokenizer.Locate(ctx, query, m.pairRoom()+1, tokenizer.Options{})
	if err != nil {
		return nil, Usage{}, err
	} else if !whole {
		query = query[:spans[len(spans)-1].End]
	}
	rows, usage, err := m.logitsOfTexts(ctx, len(documents), func(i int) (prompt step.Prompt, err error) {
		if m.question == nil {
			prompt, err = m.pair(ctx, first, documents[i], o.Truncate)
		} else {
			prompt, err = m.ask(ctx, query, documents[i], o)
		}
		if err != nil && ctx.Err() == nil {
			err = fmt.Errorf("document %d, with the query: %w", i+1, err)
		}
		return prompt, err
	})
	if err != nil {
		return nil, Usage{}, err
	}
	scores := make([]float32, len(rows))
	for i, row := range rows {
		if scores[i] = row[0]; m.question != nil {
			scores[i] -= row[1] // yes against no
		}
	}
	return scores, usage, nil
}

// pairRoom returns the tokens that the two texts of a pair may have.
func (m *Model) pairRoom() int {
	markers, _ := m.tokenizer.Pair(nil, nil)
	return max(m.info.Context-len(markers), 0)
}

// encodeHalf encodes one text of a pair. One token more than there is room for shows that it is too long.
func (m *Model) encodeHalf(ctx context.Context, text string) ([]Token, error) {
	tokens, _, err := m.tokenizer.EncodeAtMost(ctx, text, m.pairRoom()+1, tokenizer.Options{})
	return tokens, err
}

// pair returns a cross-encoder's input.
func (m *Model) pair(ctx context.Context, first []Token, text string, truncate bool) (step.Prompt, error) {
	second, err := m.encodeHalf(ctx, text)
	if err != nil {
		return nil, err
	} else if len(first)+len(second) > m.pairRoom() && !truncate {
		return nil, tooLong(m.info.Context)
	}
	tokens, segment := m.tokenizer.Pair(truncatePair(first, second, m.pairRoom()))
	return step.Pair(tokens, segment), m.check(tokens, 0)
}

// truncatePair cuts two texts to n tokens in all, the longer first, as transformers does.
func truncatePair(a, b []Token, n int) ([]Token, []Token) {
	if len(a) > len(b) {
		b, a = truncatePair(b, a, n)
		return a, b
	}
	a = a[:min(len(a), n/2)]
	return a, b[:min(len(b), n-len(a))]
}

// A question is the text with which a decoder is asked about a document.
type question struct {
	opening, instruction, beforeQuery, beforeDocument string
	closing                                           []Token
}

func readQuestion(metadata *gguf.Metadata, t *tokenizer.Tokenizer) (*question, error) {
	template, err := gguf.Get[string](metadata, pipeline.RerankTemplate)
	start, rest, _ := strings.Cut(template, "{query}")
	middle, end, ok := strings.Cut(rest, "{document}")
	if err != nil || !ok {
		return nil, cmp.Or(err, fmt.Errorf("%s must have {query} and then {document}", pipeline.RerankTemplate))
	}
	q := &question{beforeQuery: start, beforeDocument: middle, closing: t.Encode(nil, end, tokenizer.Options{ParseControl: true})}
	const heading = "<Instruct>: "
	if from, to := strings.Index(start, heading)+len(heading), strings.LastIndex(start, "\n"); len(heading) <= from && from < to {
		q.opening, q.instruction, q.beforeQuery = start[:from], start[from:to], start[to:]
	}
	return q, nil
}

// encode gives at most limit tokens of all that precedes the closing. Only the
// question's own parts may spell control tokens.
func (q *question) encode(ctx context.Context, t *tokenizer.Tokenizer, instruction, query, document string, limit int) ([]Token, bool, error) {
	parts := []string{q.opening, cmp.Or(instruction, q.instruction), q.beforeQuery, query, q.beforeDocument, document}
	return t.EncodeAtMost(ctx, strings.Join(parts, ""), limit, tokenizer.Options{Allow: func(id int32, start, end int) bool {
		for i, part := range parts {
			if start < len(part) {
				return i%2 == 0 && end <= len(part) || !t.IsControl(id)
			}
			start, end = start-len(part), end-len(part)
		}
		return false
	}})
}

// ask returns a decoder's input.
func (m *Model) ask(ctx context.Context, query, document string, o RerankOptions) (step.Prompt, error) {
	q, t := m.question, m.tokenizer
	room := m.info.Context - len(q.closing)
	tokens, fits, err := q.encode(ctx, t, o.Instruction, query, document, room)
	if err == nil && !fits {
		if !o.Truncate {
			return nil, tooLong(m.info.Context)
		}
		// The document is cut by the limit, and the query here if it leaves that too little.
		bare, fits, errBare := q.encode(ctx, t, o.Instruction, "", "", room-1)
		a, spans, _, errQuery := t.Locate(ctx, query, room, tokenizer.Options{})
		b, _, errDocument := t.EncodeAtMost(ctx, document, room, tokenizer.Options{})
		if err := cmp.Or(errBare, errQuery, errDocument); err != nil || !fits {
			return nil, cmp.Or(err, tooLong(m.info.Context))
		}
		if kept, _ := truncatePair(a, b, room-len(bare)); len(kept) < len(a) {
			tokens, _, err = q.encode(ctx, t, o.Instruction, query[:spans[len(kept)].Start], document, room)
		}
	}
	return step.Text(append(tokens, q.closing...)), err
}
