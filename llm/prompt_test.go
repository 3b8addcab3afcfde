package llm_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/service/servicetest"
)

const rolesAndTexts = `{% for m in messages %}{{ m.role[0] }}:{{ m.content }};{% endfor %}`

func TestChatPrompt(t *testing.T) {
	m := servicetest.Tiny(t, &llm.Options{ChatTemplate: rolesAndTexts})
	messages := []llm.Message{{Role: llm.RoleSystem, Content: "rules"}, {Role: llm.RoleUser, Content: "hello"}}
	if text, err := m.RenderChat(messages, nil); text != "s:rules;u:hello;" {
		t.Errorf("got %q, %v", text, err)
	}
	reply, _ := llm.Collect(m.Chat(t.Context(), messages, &llm.GenerateOptions{MaxTokens: 1}))
	if tokens, err := m.TokenizeChat(t.Context(), messages, nil); err != nil || len(tokens) != reply.Usage.Prompt {
		t.Errorf("got %d tokens and %v, want %d", len(tokens), err, reply.Usage.Prompt)
	}
	if _, err := m.TokenizeChat(t.Context(), nil, nil); !errors.Is(err, llm.ErrInvalid) {
		t.Errorf("without messages: %v", err)
	}
}

func TestFitChatDropsWholeTurns(t *testing.T) {
	const context = 1024
	m := servicetest.Tiny(t, &llm.Options{Context: context, ChatTemplate: rolesAndTexts})
	// A message's role is the first letter of its text.
	chat := func(texts string) (messages []llm.Message) {
		for text := range strings.FieldsSeq(texts) {
			message := llm.Message{Role: map[byte]llm.Role{'s': "system", 'u': "user", 'a': "assistant", 'c': "assistant", 't': "tool"}[text[0]], Content: text}
			if text[0] == 'c' {
				message.ToolCalls = []llm.ToolCall{{Name: "f"}}
			}
			messages = append(messages, message)
		}
		return messages
	}
	fit := func(room int) (string, error) {
		kept, err := m.FitChat(t.Context(), chat("s u1 a1 u2 c2 t2 a2 u3 c3 t3 c4 t4"), &llm.GenerateOptions{MaxTokens: context - room})
		var texts []string
		for _, message := range kept {
			texts = append(texts, message.Content)
		}
		return strings.Join(texts, " "), err
	}
	steps := []string{"s u1 a1 u2 c2 t2 a2 u3 c3 t3 c4 t4", "s u2 c2 t2 a2 u3 c3 t3 c4 t4", "s u3 c3 t3 c4 t4", "s u3 c4 t4", ""}
	for i, want := range steps[:4] {
		tokens, _ := m.TokenizeChat(t.Context(), chat(want), nil)
		if got, err := fit(len(tokens)); got != want {
			t.Errorf("got %q and %v, want %q", got, err, want)
		}
		if got, err := fit(len(tokens) - 1); got != steps[i+1] || got == "" && !errors.Is(err, llm.ErrTooLong) {
			t.Errorf("with one token less: got %q and %v, want %q", got, err, steps[i+1])
		}
	}
}
