// Package families lists the families of models that heddle runs.
package families

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/bert"
	"github.com/heddle/heddle/llm/internal/model/deepseek2"
	"github.com/heddle/heddle/llm/internal/model/gemma2"
	"github.com/heddle/heddle/llm/internal/model/gemma3"
	"github.com/heddle/heddle/llm/internal/model/gemma4"
	"github.com/heddle/heddle/llm/internal/model/gpt2"
	"github.com/heddle/heddle/llm/internal/model/gptoss"
	"github.com/heddle/heddle/llm/internal/model/granite"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/lfm2"
	"github.com/heddle/heddle/llm/internal/model/llama"
	"github.com/heddle/heddle/llm/internal/model/mistral3"
	"github.com/heddle/heddle/llm/internal/model/modernbert"
	"github.com/heddle/heddle/llm/internal/model/nemotronh"
	"github.com/heddle/heddle/llm/internal/model/nomicbert"
	"github.com/heddle/heddle/llm/internal/model/phi3"
	"github.com/heddle/heddle/llm/internal/model/qwen2"
	"github.com/heddle/heddle/llm/internal/model/qwen3"
	"github.com/heddle/heddle/llm/internal/model/qwen35"
	"github.com/heddle/heddle/llm/internal/model/qwen3next"
	"github.com/heddle/heddle/llm/internal/model/qwen4"
	"github.com/heddle/heddle/llm/internal/model/whisper"
	"github.com/heddle/heddle/llm/internal/ollama"
)

// All has a line for each family.
var All = []*model.Family{
	&bert.Family,
	&deepseek2.Family,
	&gemma2.Family,
	&gemma3.Embedding,
	&gemma3.Family,
	&gemma4.Family,
	&gpt2.Family,
	&gptoss.Family,
	&granite.Family,
	&lfm2.Family,
	&llama.Family,
	&mistral3.Family,
	&modernbert.Family,
	&nemotronh.Family,
	&nomicbert.Family,
	&phi3.Family,
	&qwen2.Family,
	&qwen3.Family,
	&qwen35.Family,
	&qwen3next.Family,
	&qwen4.Family,
	&whisper.Family,
}

// Named has the family of each architecture, and Formats those of all checkpoints.
var Named, Formats = index()

func index() (named map[string]*model.Family, formats []hf.Format) {
	named = map[string]*model.Family{}
	for _, f := range All {
		for _, architecture := range f.Architectures {
			named[architecture] = f
		}
		formats = append(formats, f.Formats...)
	}
	return named, formats
}

// Open describes the model in a file, as [model.Family.Open] does.
func Open(file *gguf.File) (*model.Model, error) {
	file, err := ollama.Translate(file)
	if err != nil {
		return nil, err
	}
	name, err := gguf.Get[string](file.Metadata, "general.architecture")
	if err != nil {
		return nil, err
	}
	if Named[name] == nil {
		return nil, fmt.Errorf("the architecture %q is not supported; these are: %s", name, strings.Join(slices.Sorted(maps.Keys(Named)), ", "))
	}
	return Named[name].Open(file)
}
