// Package checkpoint reads a model in the folder layout of Hugging Face
// transformers, and presents it with the keys and tensor names of a GGUF file.
//
// What a GGUF file cannot express is refused, so that nothing runs wrongly.
package checkpoint

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/modelfile"
	"github.com/heddle/heddle/safetensors"
)

// SideFiles are patterns for the files, other than weights, that Describe may read.
var SideFiles = []string{
	"config.json", "generation_config.json",
	"modules.json", "*_Pooling/config.json", "*_Normalize/config.json", "sentence_*_config.json", "config_sentence_transformers.json",
	"tokenizer.json", "tokenizer.model", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
	"chat_template.jinja", "chat_template.json", "additional_chat_templates/*.jinja",
}

// A family converts one model_type.
type family struct {
	architecture string // GGUF's name for it
	defaults     config // as in transformers, for what config.json leaves out
	prefix       string // of tensor names, in a checkpoint that has a head
	describe     func(*Model) error
	tensors      func(*config, *mapper)
}

var families = map[string]family{
	"bert": bert, "gpt2": gpt2, "gpt_oss": gptOSS, "phi3": phi3,
	"gemma3_text": gemma3, "gemma4_text": gemma4, "gemma4_unified_text": gemma4Unified,
	"llama": llama, "mistral": mistral, "mixtral": mixtral, "ministral3": ministral3,
	"qwen2": qwen2, "qwen3": qwen3, "qwen3_moe": qwen3MoE, "qwen3_5_text": qwen35, "qwen3_5_moe_text": qwen35MoE,
}

// wrappers gives the usual model_type of the text model inside a multimodal one.
var wrappers = map[string]string{
	"gemma3": "gemma3_text", "gemma4": "gemma4_text", "gemma4_unified": "gemma4_unified_text",
	"mistral3": "mistral", "qwen3_5": "qwen3_5_text", "qwen3_5_moe": "qwen3_5_moe_text",
}

// A Model is a checkpoint's settings and tokenizer.
type Model struct {
	Metadata *gguf.Metadata

	folder fs.FS
	config *config
}

// Describe reads everything but the weights from a folder.
func Describe(folder fs.FS) (*Model, error) {
	c, err := readConfig(folder)
	if err != nil {
		return nil, err
	}
	m := &Model{new(gguf.Metadata), folder, c}
	m.Metadata.Set("general.architecture", c.architecture)
	m.set("block_count", uint32(c.Layers))
	m.set("context_length", uint32(c.Context))
	m.set("embedding_length", uint32(c.Width))
	m.set("feed_forward_length", uint32(c.FeedForward))
	m.set("attention.head_count", uint32(c.Heads))
	if err := families[c.ModelType].describe(m); err != nil {
		return nil, fmt.Errorf("config.json: %w", err)
	}
	if err := m.describeTokenizer(); err != nil {
		return nil, err
	}
	if err := m.describeUse(); err != nil {
		return nil, err
	}
	return m, nil
}

// Tensors returns the weights under their GGUF names and in GGUF's layout. They
// keep their types, and read from the file on demand.
func (m *Model) Tensors(weights *safetensors.File) ([]gguf.Tensor, error) {
	f := families[m.config.ModelType]
	mapping := newMapper(weights, f.prefix, m.config.wrapped)
	f.tensors(m.config, mapping)
	return mapping.finish()
}

// set stores a key that is named after the architecture.
func (m *Model) set(key string, value any) { m.Metadata.Set(m.config.architecture+"."+key, value) }

// readOptional decodes a JSON file, if it exists.
func readOptional(folder fs.FS, name string, v any) error {
	if err := modelfile.ReadJSON(folder, name, v); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func unsupported(what, value string, supported ...string) error {
	return fmt.Errorf("%s %.200q is not supported, only %s", what, value, strings.Join(supported, ", "))
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
