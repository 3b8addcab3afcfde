package llm

import (
	"context"

	"github.com/heddle/heddle/llm/internal/chat"
	"github.com/heddle/heddle/llm/internal/step"
)

// spans returns a turn's prompt as the engine takes it.
func (m *Model) spans(_ context.Context, turn *chat.Turn) (step.Prompt, error) {
	return step.Text(turn.Prompt), nil
}
