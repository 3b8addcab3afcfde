package openai

import (
	"iter"

	"github.com/heddle/heddle/llm"
)

// logProbs are those of a run of tokens, or nil. As JSON they take many times the
// memory that they do packed, so each is made only as it is sent.
type logProbs = iter.Seq[llm.LogProb]

type scored struct {
	token llm.Token
	value float32
}

// tokenTexts has the text of each token that was packed.
type tokenTexts map[llm.Token]string

// pack returns the chosen token, and then the likeliest.
func (texts tokenTexts) pack(p llm.LogProb) []scored {
	row := append(make([]scored, 0, 1+len(p.Top)), scored{p.Token, p.Value})
	texts[p.Token] = p.Text
	for _, top := range p.Top {
		row, texts[top.Token] = append(row, scored{top.Token, top.Value}), top.Text
	}
	return row
}

func (texts tokenTexts) unpack(rows [][]scored) logProbs {
	if rows == nil {
		return nil
	}
	return func(yield func(llm.LogProb) bool) {
		var all []llm.LogProb
		for _, row := range rows {
			all = all[:0]
			for _, s := range row {
				all = append(all, llm.LogProb{Token: s.token, Text: texts[s.token], Value: s.value})
			}
			if all[0].Top = all[1:]; !yield(all[0]) {
				return
			}
		}
	}
}

// listOf returns the JSON list of what item makes of each token, less those for which it reports false.
func listOf(all logProbs, item func(llm.LogProb) (any, bool)) iter.Seq[any] {
	return func(yield func(any) bool) {
		for p := range all {
			if v, ok := item(p); ok && !yield(v) {
				return
			}
		}
	}
}

// finite returns a log-probability that JSON can hold. -9999 is OpenAI's stand-in.
func finite(p llm.LogProb) float32 {
	if p.Value > -9999 {
		return p.Value
	}
	return -9999
}

type chatLogProb struct {
	Token   string        `json:"token"`
	LogProb float32       `json:"logprob"`
	Bytes   []uint16      `json:"bytes"` // since a []byte would be base64
	Top     []chatLogProb `json:"top_logprobs,omitzero"`
}

func byteList(text string) []uint16 {
	list := make([]uint16, len(text))
	for i := range list {
		list[i] = uint16(text[i])
	}
	return list
}

// chatLogProbs leaves out the control tokens, such as the one that ends a reply, which are not part of its text.
func chatLogProbs(all logProbs) object {
	if all == nil {
		return nil
	}
	return object{"refusal": nil, "content": listOf(all, func(p llm.LogProb) (any, bool) {
		top := make([]chatLogProb, len(p.Top))
		for i, p := range p.Top {
			top[i] = chatLogProb{p.Text, finite(p), byteList(p.Text), nil}
		}
		return chatLogProb{p.Text, finite(p), byteList(p.Text), top}, p.Text != ""
	})}
}
