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
	{"deepseek-llm", false, []string{
		"[\r\n]",
		"\\s?[A-Za-z\u00b5\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u01ba\u01bc-\u01bf\u01c4-\u0293\u0295-\u02af\u0370-\u0373\u0376\u0377\u037b-" +
			"\u037d\u037f\u0386\u0388-\u038a\u038c\u038e-\u03a1\u03a3-\u03f5\u03f7-\u0481\u048a-\u052f\u0531-\u0556\u10a0-\u10c5\u13a0-\u13f5" +
			"\u13f8-\u13fd\u1c90-\u1cba\u1cbd-\u1cbf\u1d00-\u1d2b\u1d6b-\u1d77\u1d79-\u1d9a\u1e00-\u1f15\u1f18-\u1f1d\u1f20-\u1f45\u1f48-" +
			"\u1f4d\u1f50-\u1f57\u1f59\u1f5b\u1f5d\u1f5f-\u1f7d\u1f80-\u1fb4\u1fb6-\u1fbc\u1fbe\u1fc2-\u1fc4\u1fc6-\u1fcc\u1fd0-\u1fd3\u1fd6-" +
			"\u1fdb\u1fe0-\u1fec\u1ff2-\u1ff4\u1ff6-\u1ffc\u2102\u2107\u210a-\u2113\u2115\u2119-\u211d\u2124\u2126\u2128\u212a-\u212d\u212f-" +
			"\u2134\u2139\u213c-\u213f\u2145-\u2149\u214e\u2183\u2184\u2c00-\u2c7b\u2c7e-\u2ce4\u2ceb-\u2cee\u2cf2\u2cf3\ua640-\ua66d\ua680-" +
			"\ua69b\ua722-\ua76f\ua771-\ua787\ua78b-\ua78e\uab70-\uabbf\ufb00-\ufb06\ufb13-\ufb17\uff21-\uff3a\uff41-" +
			"\uff5a\U00010400-\U0001044f\U000104b0-\U000104d3\U000104d8-\U000104fb\U00010c80-\U00010cb2\U00010cc0-\U00010cf2\U000118a0-" +
			"\U000118df\U0001e900-\U0001e943]+",
		"\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+",
		"\\s+$",
		"[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+", eachDigit,
	}},
	{"deepseek-v3", false, []string{
		"\\p{N}{1,3}",
		"[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
		"[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
	}},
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
