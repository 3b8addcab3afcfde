// Package runnable tells whether a GGUF file holds a model that llm can load.
package runnable

import (
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm"
)

// Check returns the error that llm.Load would, given enough memory. It reads the
// header, and only those small tensors that hold settings.
func Check(file *gguf.File) error {
	if _, err := llm.PlanFor(file, &llm.Options{TextOnly: true, NoSpeculation: true}); err != nil {
		return err
	}
	_, err := llm.LoadTokenizer(file)
	return err
}
