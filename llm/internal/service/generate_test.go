package service

import (
	"strings"
	"testing"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/serving"
)

func TestALongAnswerHoldsItsMemoryAsItGrows(t *testing.T) {
	const context, part = 1 << 20, heldAhead * textCost
	g := &Generation{Prompts: make([]llm.Prompt, 1), Choices: 1}
	x := &Exchange{API: &API{options: serving.Options{MaxHeldBytes: 2 * 3 * part}}, Report: new(serving.Report)}
	defer func() { x.release(x.held) }()
	if err := x.Hold(g.answerBytes(context), "its answer"); err != nil || x.held != part {
		t.Fatalf("a request with no limit holds %d bytes: %v", x.held, err)
	}
	tokens, failure := 0, error(nil)
	for _, failure = range x.measure(g, func(yield func(llm.Piece, error) bool) {
		for n := 1; n < context && yield(llm.Piece{Usage: llm.Usage{Generated: n}}, nil); n++ {
		}
	}) {
		tokens++
	}
	if tokens != 3*heldAhead || failure == nil || !strings.Contains(failure.Error(), "over the limit") {
		t.Errorf("it ended after %d tokens with %v", tokens, failure)
	}
}
