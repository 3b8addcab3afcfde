package llm

import (
	"context"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/heddle/heddle/llm/internal/engine"
	"github.com/heddle/heddle/llm/internal/step"
	"github.com/heddle/heddle/llm/internal/tokenizer"
)

// An Entity is a part of a text to which a model gave a label.
type Entity struct {
	Label string  `json:"label"` // without a prefix such as "B-"
	Score float32 `json:"score"` // the mean probability of its words' labels
	Text  string  `json:"text"`
	Span
}

// TagOptions steer [Model.Tag].
type TagOptions struct {
	Truncate bool // tag only the start of a text that is too long, instead of refusing it

	// Subwords lets each token keep its own label, as transformers' strategy "simple" does.
	// By default a word has the label of its first token, as with "first".
	Subwords bool
}

// Tag returns the entities in each text, in order and without overlap. It needs a model for which [Info.Tags] is true.
//
// Neighbours with the same label form one entity, unless a prefix of the BIO, BIOES or BILOU
// scheme parts them. What has the label "O" is left out.
func (m *Model) Tag(ctx context.Context, texts []string, options *TagOptions) ([][]Entity, Usage, error) {
	if !m.info.Tags {
		return nil, Usage{}, invalid("the model has no head that labels tokens, so it cannot tag")
	}
	o := orZero(options)
	inputs, err := encodeAll(len(texts), func(i int) (*tagged, error) {
		t, err := m.locate(ctx, texts[i], o.Truncate)
		return t, numbered("text", i, err)
	})
	if err != nil {
		return nil, Usage{}, err
	}
	var requests []engine.Request
	for _, t := range inputs {
		if t.from < t.to {
			requests = append(requests, engine.Request{Prompt: step.Text(t.tokens), Hidden: true, From: t.from, To: t.to, Row: t.take})
		}
	}
	usage, err := m.evaluate(ctx, requests...)
	if err != nil {
		return nil, Usage{}, err
	}
	results := make([][]Entity, len(texts))
	for i, t := range inputs {
		if t.err != nil {
			return nil, Usage{}, t.err
		}
		results[i] = m.entities(t, texts[i], o.Subwords)
	}
	return results, usage, nil
}

// tagged is a text's tokens, with the best label of each.
type tagged struct {
	tokens   []Token
	spans    []tokenizer.Span
	from, to int // the tokens between the markers
	labels   []int
	scores   []float32
	err      error

	row []float32 // scratch
}

func (m *Model) locate(ctx context.Context, text string, truncate bool) (*tagged, error) {
	tokens, spans, whole, err := m.tokenizer.Locate(ctx, text, m.info.Context, tokenizer.Options{AddSpecial: true})
	if err != nil {
		return nil, err
	} else if !whole && !truncate {
		return nil, tooLong(m.info.Context)
	}
	t := &tagged{tokens: tokens, spans: spans, to: len(tokens), labels: make([]int, len(tokens)), scores: make([]float32, len(tokens))}
	if m.tokenizer.AddsBOS() {
		t.from++
	}
	if m.tokenizer.AddsEOS() {
		t.to--
	}
	return t, nil
}

func (t *tagged) take(position int, logits []float32) {
	if err := checkFinite(logits); err != nil {
		t.err = err
		return
	}
	best := slices.Index(logits, slices.Max(logits))
	t.row = append(t.row[:0], logits...)
	softmax(t.row)
	t.labels[position], t.scores[position] = best, t.row[best]
}

func (m *Model) entities(t *tagged, text string, subwords bool) []Entity {
	var all []Entity
	words, open := 0, false // of the last entity, and whether it may go on
	for i := t.from; i < t.to; i++ {
		span := Span(t.spans[i])
		if !subwords && i > t.from && m.tokenizer.Continues(t.tokens[i-1], t.tokens[i], text, span.Start) {
			all[len(all)-1].End = span.End
			continue
		}
		label, begins, ends := parseTag(m.head.Labels[t.labels[i]])
		if begins || !open || all[len(all)-1].Label != label {
			all, words = append(all, Entity{Label: label, Span: span}), 0
		}
		e := &all[len(all)-1]
		words++
		e.End, e.Score, open = span.End, e.Score+(t.scores[i]-e.Score)/float32(words), !ends
	}
	entities, end := []Entity{}, 0
	for _, e := range all {
		if e.Span = tidy(text, e.Span, end); e.Label != "O" && e.Start < e.End {
			e.Text, end = text[e.Start:e.End], e.End
			entities = append(entities, e)
		}
	}
	return entities
}

// parseTag takes the prefix from a label such as "B-PER", and says what that means for its entity.
func parseTag(tag string) (label string, begins, ends bool) {
	if len(tag) < len("B-X") || tag[1] != '-' || !strings.Contains("BIELSU", tag[:1]) {
		return tag, false, false
	}
	return tag[2:], strings.Contains("BSU", tag[:1]), strings.Contains("ELSU", tag[:1])
}

// tidy widens a span to whole characters, and takes the white space from its ends. A character
// whose tokens disagree goes to the first of them, so the span begins no sooner than taken.
func tidy(text string, s Span, taken int) Span {
	for n := 1; n < utf8.UTFMax && s.Start > 0 && s.Start < s.End && !utf8.RuneStart(text[s.Start]); n++ {
		s.Start--
	}
	for n := 1; n < utf8.UTFMax && s.End < len(text) && s.Start < s.End && !utf8.RuneStart(text[s.End]); n++ {
		s.End++
	}
	s.Start = s.End - len(strings.TrimLeftFunc(text[min(max(s.Start, taken), s.End):s.End], unicode.IsSpace))
	s.End = s.Start + len(strings.TrimRightFunc(text[s.Start:s.End], unicode.IsSpace))
	return s
}
