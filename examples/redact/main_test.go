package main

import (
	"testing"

	"github.com/heddle/heddle/llm"
)

func TestRedact(t *testing.T) {
	entities := []llm.Entity{{Label: "PER", Span: llm.Span{Start: 0, End: 4}}, {Label: "LOC", Span: llm.Span{Start: 11, End: 16}}}
	if got := redact("Zoë is in Köln.", entities); got != "[PER] is in [LOC]." {
		t.Errorf("got %q", got)
	}
}
