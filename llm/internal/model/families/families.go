// Package families lists the families of models that heddle runs.
package families

import (
	"fmt"
	"slices"
	"strings"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/bert"
	"github.com/heddle/heddle/llm/internal/model/gemma3"
	"github.com/heddle/heddle/llm/internal/model/gemma4"
	"github.com/heddle/heddle/llm/internal/model/gpt2"
	"github.com/heddle/heddle/llm/internal/model/gptoss"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/llama"
	"github.com/heddle/heddle/llm/internal/model/mistral3"
	"github.com/heddle/heddle/llm/internal/model/phi3"
	"github.com/heddle/heddle/llm/internal/model/qwen2"
	"github.com/heddle/heddle/llm/internal/model/qwen3"
	"github.com/heddle/heddle/llm/internal/model/qwen35"
)

// All has a line for each family.
var All = []*model.Family{
	&bert.Family,
	&gemma3.Family,
	&gemma4.Family,
	&gpt2.Family,
	&gptoss.Family,
	&llama.Family,
	&mistral3.Family,
	&phi3.Family,
	&qwen2.Family,
	&qwen3.Family,
	&qwen35.Family,
}

// Of returns the family of an architecture.
func Of(architecture string) (*model.Family, error) {
	var known []string
	for _, f := range All {
		if slices.Contains(f.Architectures, architecture) {
			return f, nil
		}
		known = append(known, f.Architectures...)
	}
	slices.Sort(known)
	return nil, fmt.Errorf("the architecture %q is not supported; these are: %s", architecture, strings.Join(known, ", "))
}

// Formats returns those of every family's checkpoints.
func Formats() (formats []hf.Format) {
	for _, f := range All {
		formats = append(formats, f.Formats...)
	}
	return formats
}

// Open describes the model in a file, as [model.Family.Open] does.
func Open(file *gguf.File) (*model.Model, error) {
	architecture, err := gguf.Get[string](file.Metadata, "general.architecture")
	if err != nil {
		return nil, err
	}
	family, err := Of(architecture)
	if err != nil {
		return nil, err
	}
	return family.Open(file)
}
