package llm

import (
	"context"
	"errors"
	"slices"
	"sort"
)

// RenderChat returns the prompt that [Model.Chat] would continue, with its control tokens
// spelt out. It is for reading: tokenized again, it would not keep a message's text plain.
func (m *Model) RenderChat(messages []Message, options *GenerateOptions) (string, error) {
	if err := m.checkGenerates(); err != nil {
		return "", err
	}
	o := orZero(options)
	prompt, err := m.format.Render(chatRequest(messages, &o))
	if err != nil {
		return "", invalid("%w", err)
	}
	return prompt.String(), nil
}

// TokenizeChat returns the tokens of that prompt, whose number [Usage] would give. They
// need not fit in the context.
func (m *Model) TokenizeChat(ctx context.Context, messages []Message, options *GenerateOptions) ([]Token, error) {
	o := orZero(options)
	return m.tokenizeChat(ctx, messages, &o, 0)
}

func (m *Model) tokenizeChat(ctx context.Context, messages []Message, o *GenerateOptions, room int) ([]Token, error) {
	if err := m.checkGenerates(); err != nil {
		return nil, err
	}
	r := chatRequest(messages, o)
	r.Room = room
	tokens, err := m.format.Tokens(ctx, r)
	if err != nil && ctx.Err() == nil && !errors.Is(err, ErrTooLong) {
		err = invalid("%w", err)
	}
	return tokens, err
}

// FitChat returns messages without as few of the oldest turns as leave room for a reply
// of the options' MaxTokens, or of one token without it. System messages stay, and a
// call goes with its results.
//
// A turn begins with a user's message. If the last turn alone is too long, as an
// agent's can be, its oldest calls go too. If its first and last messages are, the
// error is [ErrTooLong].
func (m *Model) FitChat(ctx context.Context, messages []Message, options *GenerateOptions) ([]Message, error) {
	o := orZero(options)
	room := m.info.Context - max(o.MaxTokens, 1)
	if room < 1 {
		return nil, invalid("MaxTokens is %d, and leaves no room in a context of %d", o.MaxTokens, m.info.Context)
	}
	question := -1 // the last user's message
	for i, message := range messages {
		if message.Role == RoleUser {
			question = i
		}
	}
	starts := []int{0} // where what is kept may begin
	for i, message := range messages {
		if i > 0 && (message.Role == RoleUser || message.Role == RoleAssistant && i > question+1) {
			starts = append(starts, i)
		}
	}
	from := func(start int) (kept []Message) {
		for i, message := range messages[:start] {
			if i == question || message.Role == RoleSystem || message.Role == "developer" {
				kept = append(kept, message)
			}
		}
		return slices.Concat(kept, messages[start:])
	}
	errs := make([]error, len(starts))
	i := sort.Search(len(starts), func(i int) bool {
		_, errs[i] = m.tokenizeChat(ctx, from(starts[i]), &o, room)
		return !errors.Is(errs[i], ErrTooLong)
	})
	if err := errs[min(i, len(starts)-1)]; err != nil {
		return nil, err
	}
	return from(starts[i]), nil
}

// TokenText returns the bytes that a token adds to a text, which may be part of a
// character. For a control token, which adds none, it returns the spelling.
func (m *Model) TokenText(token Token) string {
	if token < 0 || int(token) >= m.info.Vocabulary {
		return ""
	}
	if text := m.tokenizer.Piece(token); text != "" {
		return text
	}
	return m.tokenizer.Spelling(token)
}
