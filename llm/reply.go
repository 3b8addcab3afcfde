package llm

import (
	"iter"
	"strings"
	"time"
)

// A Piece is the next part of a stream. There is one for each generated token,
// though its text may be empty or late: a character is held back until it is
// whole, and so is what may turn out to be a stop string or a tool call.
type Piece struct {
	Choice    int // of [Model.Start]: the prompt's index times the number of choices, plus the choice's
	Token     Token
	Text      string     // of the answer; always valid UTF-8
	Reasoning string     // of the thinking before the answer, in Chat
	ToolCalls []ToolCall // that are complete now
	ToolParts []ToolCall // of calls under way, each with the next fragment of its Arguments

	LogProb *LogProb // of Token, when asked for
	// Prompt is set on the first piece, when asked for. It is of each token of the prompt
	// but the first, and a prompt's choices share it.
	Prompt []LogProb

	Usage  Usage         // so far
	Queued time.Duration // from the call's admission until the model began on this choice
	Finish Finish        // set on the last piece only
	Stop   string        // the stop string that ended the text, if one did
}

// A Finish says why a generation ended.
type Finish string

// The ways in which a generation ends without an error.
const (
	FinishStop      Finish = "stop"       // the model ended its text, or wrote a stop string
	FinishLength    Finish = "length"     // MaxTokens was reached, or the context is full
	FinishToolCalls Finish = "tool_calls" // the model waits for the results of tools
)

// Usage counts the tokens of a call.
type Usage struct {
	Prompt    int
	Reused    int // the part of Prompt that came from the cache
	Generated int

	// Drafted is how many drafts speculation has verified, and Accepted how many of them
	// are part of Generated. Both may differ between runs that give the same text.
	Drafted, Accepted int
}

// A LogProb is the natural logarithm of the probability that the model gave a
// token, before any penalty, temperature or schema.
type LogProb struct {
	Token Token
	Text  string // the token's bytes, which may be part of a character
	Value float32
	Top   []LogProb // the likeliest tokens in the same place, best first
}

// A Reply is a whole stream. Its Message can be appended to the chat.
type Reply struct {
	Message
	LogProbs       []LogProb
	PromptLogProbs []LogProb
	Usage          Usage
	Finish         Finish
}

// Collect reads a stream of one choice to its end. With an error it returns what came before.
func Collect(stream iter.Seq2[Piece, error]) (reply Reply, err error) {
	var text, reasoning strings.Builder
	for piece, failure := range stream {
		if err = failure; err != nil {
			break
		}
		text.WriteString(piece.Text)
		reasoning.WriteString(piece.Reasoning)
		reply.ToolCalls = append(reply.ToolCalls, piece.ToolCalls...)
		if piece.LogProb != nil {
			reply.LogProbs = append(reply.LogProbs, *piece.LogProb)
		}
		reply.PromptLogProbs = append(reply.PromptLogProbs, piece.Prompt...)
		reply.Usage, reply.Finish = piece.Usage, piece.Finish
	}
	reply.Role, reply.Content, reply.Reasoning = RoleAssistant, text.String(), reasoning.String()
	return reply, err
}
