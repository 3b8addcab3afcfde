// Package pipeline keeps the settings of a sentence-transformers model or a classifier in a
// GGUF file, which has no standard keys for them.
package pipeline

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/heddle/heddle/gguf"
)

const (
	prefix       = "sentence_transformers."
	promptPrefix = prefix + "prompts."
	problemKey   = "transformers.problem_type"
)

// The problems that a classifier may be trained for. The first three are values of problem_type.
const (
	OneLabel   = "single_label_classification"
	AnyLabels  = "multi_label_classification"
	Regression = "regression"
	Tagging    = "token_classification"
)

// RerankTemplate is the key of the text around a query and a document, for a decoder that
// reranks. Instruction is the task that Qwen3-Reranker is given there by default.
const (
	RerankTemplate = "tokenizer.chat_template.rerank"
	Instruction    = "Given a web search query, retrieve relevant passages that answer the query"
)

// Settings say what is done to a text before the model, and to its vector after
// pooling. The zero value stands for a file that has none of the keys.
type Settings struct {
	MaxLength int // in tokens, or 0

	Prompts       map[string]string // by name
	DefaultPrompt string            // a name, or empty
	ExcludePrompt bool              // from pooling

	Unnormalized bool
	Dimensions   int // that are kept of a vector, or 0 for all

	Problem string // of a classifier, or empty for the usual one
}

// Write sets the keys of the settings that are not zero.
func (s *Settings) Write(m *gguf.Metadata) {
	set := func(key string, needed bool, value any) {
		if needed {
			m.Set(prefix+key, value)
		}
	}
	set("max_seq_length", s.MaxLength > 0, uint32(s.MaxLength))
	set("default_prompt_name", s.DefaultPrompt != "", s.DefaultPrompt)
	set("include_prompt", s.ExcludePrompt, false)
	set("normalize", s.Unnormalized, false)
	set("truncate_dim", s.Dimensions > 0, uint32(s.Dimensions))
	if s.Problem != "" {
		m.Set(problemKey, s.Problem)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Prompts)) {
		m.Set(promptPrefix+name, s.Prompts[name])
	}
}

// Read returns a file's settings.
func Read(m *gguf.Metadata) (s Settings, err error) {
	s = Settings{
		MaxLength:     get(m, prefix+"max_seq_length", 0, &err),
		DefaultPrompt: get(m, prefix+"default_prompt_name", "", &err),
		ExcludePrompt: !get(m, prefix+"include_prompt", true, &err),
		Unnormalized:  !get(m, prefix+"normalize", true, &err),
		Dimensions:    get(m, prefix+"truncate_dim", 0, &err),
		Problem:       get(m, problemKey, "", &err),
		Prompts:       map[string]string{},
	}
	for key := range m.All() {
		if name, ok := strings.CutPrefix(key, promptPrefix); ok {
			s.Prompts[name] = get(m, key, "", &err)
		}
	}
	return s, cmp.Or(err, s.Check())
}

func get[T gguf.Value](m *gguf.Metadata, key string, fallback T, first *error) T {
	value, err := gguf.GetOr(m, key, fallback)
	*first = cmp.Or(*first, err)
	return value
}

// Check refuses settings that make no sense.
func (s *Settings) Check() error {
	const most = 1 << 30
	if min(s.MaxLength, s.Dimensions) < 0 || max(s.MaxLength, s.Dimensions) > most {
		return fmt.Errorf("max_seq_length, %d, and truncate_dim, %d, must be from 0 to %d", s.MaxLength, s.Dimensions, most)
	}
	if problems := []string{OneLabel, AnyLabels, Regression, Tagging}; s.Problem != "" && !slices.Contains(problems, s.Problem) {
		return fmt.Errorf("problem_type %.80q is not supported, only %s", s.Problem, strings.Join(problems, ", "))
	}
	if _, err := s.Prompt(""); err != nil {
		return fmt.Errorf("default_prompt_name: %w", err)
	}
	return nil
}

// Prompt returns the text of a prompt, or of the default one if name is empty. Every
// model has a "query" and a "document", which are empty unless it says otherwise.
func (s *Settings) Prompt(name string) (string, error) {
	name = cmp.Or(name, s.DefaultPrompt)
	prompts := map[string]string{"query": "", "document": cmp.Or(s.Prompts["passage"], s.Prompts["corpus"])}
	maps.Copy(prompts, s.Prompts)
	text, ok := prompts[name]
	if !ok && name != "" {
		return "", fmt.Errorf("the model has no prompt %.80q, only %.400q", name, strings.Join(slices.Sorted(maps.Keys(prompts)), ", "))
	}
	return text, nil
}
