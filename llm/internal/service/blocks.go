package service

import (
	"slices"
	"strings"

	"github.com/heddle/heddle/llm"
)

// A Kind is what a block holds.
type Kind int

// The kinds of block.
const (
	Reasoning Kind = iota
	Text
	Call
)

// A Block is a run of one kind of a reply: a content block of Anthropic's, or an
// output item of OpenAI's.
type Block struct {
	Kind     Kind
	Index    int
	ID, Name string          // of a call
	Text     strings.Builder // a call's are its arguments
	Tokens   int             // that added to it
	Whole    bool            // once it has ended, it was not cut short
}

// A BlockWriter hears of each block as it begins, grows and ends, one block at a time.
type BlockWriter interface {
	Begin(b *Block) error
	Add(b *Block, text string) error
	End(b *Block) error
}

// WriteBlocks reads a stream of one choice, and returns its last piece.
func WriteBlocks(stream Stream, w BlockWriter) (last llm.Piece, err error) {
	s := splitter{writer: w}
	for last, err = range stream {
		if err != nil {
			return last, err
		}
		// The end of the open call comes before any text after it.
		parts := last.ToolParts
		for ; len(parts) > 0 && s.open != nil && parts[0].ID == s.open.ID; parts = parts[1:] {
			s.addCall(parts[0], last.ToolCalls)
		}
		s.markWhole(last.ToolCalls)
		s.add(Reasoning, llm.ToolCall{}, last.Reasoning)
		s.add(Text, llm.ToolCall{}, last.Text)
		for _, part := range parts {
			s.addCall(part, last.ToolCalls)
		}
		if s.err != nil {
			return last, s.err
		}
	}
	s.end(last.Finish == llm.FinishLength)
	return last, s.err
}

// A splitter keeps its first error.
type splitter struct {
	writer BlockWriter
	open   *Block
	count  int
	err    error
}

func (s *splitter) addCall(part llm.ToolCall, ended []llm.ToolCall) {
	s.add(Call, part, string(part.Arguments))
	s.markWhole(ended)
}

func (s *splitter) markWhole(ended []llm.ToolCall) {
	if s.open != nil && slices.ContainsFunc(ended, func(c llm.ToolCall) bool { return c.ID == s.open.ID }) {
		s.open.Whole = true
	}
}

func (s *splitter) add(kind Kind, call llm.ToolCall, text string) {
	if text == "" {
		return
	}
	if s.open == nil || s.open.Kind != kind || s.open.ID != call.ID {
		s.end(false)
		s.open = &Block{Kind: kind, Index: s.count, ID: call.ID, Name: call.Name}
		if s.count++; s.err == nil {
			s.err = s.writer.Begin(s.open)
		}
	}
	s.open.Text.WriteString(text)
	if s.open.Tokens++; s.err == nil {
		s.err = s.writer.Add(s.open, text)
	}
}

func (s *splitter) end(cut bool) {
	if s.open != nil && s.err == nil {
		s.open.Whole = s.open.Whole || s.open.Kind != Call && !cut
		s.err = s.writer.End(s.open)
	}
}
