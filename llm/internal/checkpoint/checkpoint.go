// Package checkpoint reads a model in the folder layout of Hugging Face
// transformers, and presents it with the keys and tensor names of a GGUF file. The
// model's family converts its settings and weights, and this package all else.
//
// What a GGUF file cannot express is refused, so that nothing runs wrongly.
package checkpoint

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/modelfile"
	"github.com/heddle/heddle/llm/internal/model/families"
	"github.com/heddle/heddle/llm/internal/model/hf"
)

// SideFiles are patterns for the files, other than weights, that Describe may read.
var SideFiles = []string{
	"config.json", "generation_config.json",
	"modules.json", "*_Pooling/config.json", "*_Normalize/config.json", "*_Dense/config.json", "*_Dense/model.safetensors", "*_LogitScore/config.json",
	"sentence_*_config.json", "config_sentence_transformers.json",
	"tokenizer.json", "tokenizer.model", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
	"preprocessor_config.json", "processor_config.json",
	"chat_template.jinja", "chat_template.json", "additional_chat_templates/*.jinja",
}

// Reads reports whether Describe may read a file of the repository with the given name,
// which has tokenizer.json or not. Those beyond SideFiles are of use only in some.
func Reads(file, repository string, hasTokenizer bool) bool {
	switch file {
	case wordPieceFile, tokensFile, mergesFile, fairseqFile, tikTokenFile:
		return !hasTokenizer
	case modelCard:
		return strings.Contains(strings.ToLower(repository), rerankerName)
	}
	return slices.ContainsFunc(SideFiles, func(pattern string) bool {
		matched, _ := path.Match(pattern, file) // the patterns are valid
		return matched
	})
}

// A Model is a checkpoint's settings and tokenizer.
type Model struct {
	Metadata *gguf.Metadata

	folder    fs.FS
	config    *hf.Config
	sentences *sentencePipeline
}

// Describe reads everything but the weights from a folder.
func Describe(folder fs.FS) (*Model, error) {
	var settings map[string]json.RawMessage
	if err := modelfile.ReadJSON(folder, "config.json", &settings); err != nil {
		return nil, err
	}
	c, err := hf.Convert(settings, families.Formats)
	if err != nil {
		return nil, fmt.Errorf("config.json: %w", err)
	}
	m := &Model{Metadata: c.Metadata, folder: folder, config: c}
	if err := m.describeTokenizer(); err != nil {
		return nil, err
	}
	if err := m.describeSpeech(); err != nil {
		return nil, err
	}
	if err := m.describeUse(); err != nil {
		return nil, err
	}
	return m, nil
}

// readOptional decodes a JSON file, if it exists.
func readOptional(folder fs.FS, name string, v any) error {
	if err := modelfile.ReadJSON(folder, name, v); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
