package checkpoint

import (
	"fmt"
	"slices"
	"strings"
)

// The parts of the patterns in published tokenizer.json files.
const (
	contractions = `(?i:'s|'t|'re|'ve|'m|'ll|'d)`
	lead         = `[^\r\n\p{L}\p{N}]?`
	spaces       = `|\s*[\r\n]+|\s+(?!\S)|\s+`
	words        = contractions + `|` + lead + `\p{L}+|`
	symbols      = `| ?[^\s\p{L}\p{N}]+[\r\n]*` + spaces
	upper        = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`
	lower        = `[\p{Ll}\p{Lm}\p{Lo}\p{M}]`
	lowerWord    = lead + upper + `*` + lower + `+`
	upperWord    = lead + upper + `+` + lower + `*`
	pathSymbols  = `| ?[^\s\p{L}\p{N}]+[\r\n/]*` + spaces

	gpt2Pattern  = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`
	gpt4oPattern = lowerWord + contractions + `?|` + upperWord + contractions + `?|\p{N}{1,3}` + pathSymbols
	// LFM2.5 has Llama 3's pattern in other words.
	lfm2Pattern = `'(?i:[sdmt]|ll|ve|re)|` + lead + `\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s`
	eachDigit   = `\p{N}`
)

// GGUF names a pre-tokenizer instead of describing it. The name also says
// whether a word that is a token skips merging.
var preTokenizers = []struct {
	name       string
	wholeWords bool
	patterns   []string
}{
	{"gpt-2", false, []string{gpt2Pattern}},
	{"smollm", false, []string{eachDigit, gpt2Pattern}},
	{"llama-bpe", true, []string{words + `\p{N}{1,3}` + symbols}},
	{"llama-bpe", true, []string{lfm2Pattern}},
	{"smaug-bpe", false, []string{words + `\p{N}{1,3}` + symbols}},
	{"smaug-bpe", false, []string{lfm2Pattern}},
	{"qwen2", false, []string{words + `\p{N}` + symbols}},
	{"qwen35", false, []string{contractions + `|` + lead + `[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*` + spaces}},
	{"tekken", true, []string{lowerWord + `|` + upperWord + `|\p{N}` + pathSymbols}},
	{"gpt-4o", false, []string{gpt4oPattern}},
	{"gpt-4o", true, []string{gpt4oPattern}}, // as tiktoken's vocabularies are exported now
}

func namePreTokenizer(stages []*stage, wholeWords bool) (string, error) {
	var patterns []string
	byteLevel := false
	for _, s := range stages {
		switch {
		case s.Type == "Split" && (s.Behavior == "Isolated" || s.Behavior == "Removed" && s.Invert):
			patterns = append(patterns, s.Pattern.Regex)
		case s.Type == "Digits" && s.Individual:
			patterns = append(patterns, eachDigit)
		case s.Type == "ByteLevel" && (s.PrefixSpace == nil || !*s.PrefixSpace):
			byteLevel = true
			if s.UseRegex == nil || *s.UseRegex {
				patterns = append(patterns, gpt2Pattern)
			}
		default:
			return "", fmt.Errorf("the pre-tokenizer %.50q is not supported with its settings", s.Type)
		}
	}
	var names []string
	for _, known := range preTokenizers {
		if byteLevel && known.wholeWords == wholeWords && slices.Equal(known.patterns, patterns) {
			return known.name, nil
		}
		names = append(names, known.name)
	}
	return "", fmt.Errorf("the pre-tokenizer %.200q with ignore_merges %v is none of %s", strings.Join(patterns, ", "), wholeWords, strings.Join(slices.Compact(names), ", "))
}
