package llm

import (
	"encoding/json"
	"image"
)

// A Token is an index into the model's vocabulary.
type Token = int32

// A Role says who wrote a message.
type Role string

// The roles that chat templates know.
const (
	RoleSystem    Role = "system"
	RoleUser      Role = "user"
	RoleAssistant Role = "assistant"
	RoleTool      Role = "tool"
)

// A Message is one turn of a chat. Its text is only ever text: it cannot spell
// a control token.
type Message struct {
	Role       Role
	Content    string
	Name       string     // of the writer or the tool, for templates that print one
	Reasoning  string     // what an assistant thought before it answered
	ToolCalls  []ToolCall // what an assistant asked for
	ToolCallID string     // the call that a RoleTool message answers

	// Images need a model with a projector; see [Info.Sees]. Package images decodes files.
	// They come before Content, unless ImageOffsets gives each one's place there, in bytes.
	Images       []image.Image
	ImageOffsets []int
}

// A Prompt is what [Model.Start] continues: Messages if that is not nil, or else Tokens
// if that is not nil, or else Text.
type Prompt struct {
	Text     string
	Tokens   []Token
	Messages []Message
}

// A Tool is a function that the model may ask the caller to run.
type Tool struct {
	Name        string // without white space or brackets
	Description string
	Parameters  json.RawMessage // a JSON Schema of the arguments; see [SchemaFor]
	// Strict enforces Parameters even when the model is free not to call a tool.
	// A call that RequireTool or ForceTool asks for is always held to them.
	Strict bool
}

// A ToolCall is the model's request to run a [Tool].
type ToolCall struct {
	ID        string
	Name      string
	Arguments json.RawMessage
}

// GenerateOptions steer one generation. The zero value takes the likeliest
// token until the model stops or the context is full.
type GenerateOptions struct {
	MaxTokens  int      // the most tokens to generate; 0 is no limit
	Stop       []string // texts that end the output and are left out of it
	StopTokens []Token  // tokens that do the same
	IgnoreEnd  bool     // go on past the model's end-of-text tokens
	MinTokens  int      // nothing but the context stops the text before it has this many
	PromptOnly bool     // generate no token: the one piece has only Usage, Prompt and a Token of -1

	Temperature float32 // 0 is greedy
	TopK        int     // keep this many of the likeliest tokens; 0 keeps all
	TopP        float32 // keep the likeliest tokens up to this total; 0 keeps all
	MinP        float32 // drop tokens below this share of the likeliest
	Seed        uint64  // makes sampling repeatable; 0 picks a fresh seed

	RepeatPenalty    float32           // divides the logits of recent tokens; 0 is 1, no penalty
	RepeatWindow     int               // how many tokens count as recent; 0 is 64, and less is all
	PresencePenalty  float32           // taken off the logit of each token already generated
	FrequencyPenalty float32           // the same, once for each time that it was generated
	LogitBias        map[Token]float32 // added to logits

	// Schema is a JSON Schema that the text must satisfy. A keyword that cannot
	// be enforced is an error.
	Schema json.RawMessage
	// Or else the text must be one of OneOf, or match the regular expression Pattern.
	OneOf   []string
	Pattern string

	LogProbs       bool // report each token's log-probability
	TopLogProbs    int  // and this many of the likeliest alternatives
	PromptLogProbs bool // report the same of the prompt, which then takes nothing from the cache

	NoSpeculation bool // as in [Options], for this call alone
	VerifyDrafts  int  // for benchmarks: each step verifies so many arbitrary drafts, and no others

	// The rest apply to Chat alone.

	Tools       []Tool
	RequireTool bool           // the reply must call one of Tools
	ForceTool   string         // the reply must call the tool of this name
	OneCall     bool           // the reply ends with its first call
	Continue    bool           // go on from the last message, which is the assistant's
	Variables   map[string]any // for the chat template, such as "enable_thinking"
}
