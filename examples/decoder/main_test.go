package main

import (
	"strings"
	"testing"

	"github.com/heddle/heddle/internal/testenv"
)

func TestTellsTheStory(t *testing.T) {
	const want = " Once upon a time, there was a little girl named Lily. She loved to play outside in the park."
	for _, name := range []string{"stories260K.gguf", "stories260K-Q4_K_M.gguf"} {
		var story strings.Builder
		if err := tell(t.Context(), &story, testenv.Data(t, "models/"+name)); err != nil || !strings.HasPrefix(story.String(), want) {
			t.Errorf("%s: got %q, %v", name, &story, err)
		}
	}
}
