package llm_test

import (
	"errors"
	"net/netip"
	"testing"
	"time"

	"github.com/heddle/heddle/llm"
)

func TestExtractReadsTextTypes(t *testing.T) {
	type outage struct {
		Start  time.Time
		Length time.Duration
		Host   netip.Addr
		Cause  string `enum:"power,network"`
	}
	m, messages := small(t, &llm.Options{Context: 2048}), []llm.Message{{Role: llm.RoleUser, Content: "Report."}}
	for seed := range uint64(5) {
		got := must(llm.Extract[outage](t.Context(), m, messages, &llm.GenerateOptions{Temperature: 1, Seed: seed + 1}))(t)
		if got.Start.IsZero() || !got.Host.IsValid() || got.Cause != "power" && got.Cause != "network" {
			t.Errorf("%+v", got)
		}
	}
	for _, o := range []*llm.GenerateOptions{{MaxTokens: 4}, {Stop: []string{"Length"}}} {
		if _, err := llm.Extract[outage](t.Context(), m, messages, o); !errors.Is(err, llm.ErrIncomplete) {
			t.Errorf("%+v gave %v", o, err)
		}
	}
}

func TestExtractShowsTheSchema(t *testing.T) {
	m, messages := small(t, &llm.Options{Context: 2048}), []llm.Message{{Role: llm.RoleUser, Content: "Judge."}}
	plain := must(llm.Collect(m.Chat(t.Context(), messages, &llm.GenerateOptions{MaxTokens: 1})))(t).Usage.Prompt
	const schema = `{"type":"boolean","description":"Whether the text is safe"}`
	must(llm.Extract[bool](t.Context(), m, messages, &llm.GenerateOptions{Schema: []byte(schema)}))(t)
	if added := int(m.Stats().PromptTokens) - 2*plain; added < len(schema) || messages[0].Content != "Judge." { // a token is a byte
		t.Errorf("the prompt grew by %d tokens, and the caller's message is %q", added, messages[0].Content)
	}
}
