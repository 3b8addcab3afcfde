package tokenizer

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// A preRule says how a BPE vocabulary cuts text into words.
type preRule struct {
	// Each pattern splits the pieces that the one before left. What it does
	// not match stays a piece too.
	patterns []string
	// wholeWords takes a word that is a token as it is, without merging.
	wholeWords bool
	addBOS     bool
}

const (
	contraction = `'(?:[sStTmMdD]|[rR][eE]|[vV][eE]|[lL][lL])`
	wordLead    = `[^\r\n\p{L}\p{N}]?`
	spaces      = `\s*[\r\n]+|\s+(?!\S)|\s+`
	gpt2Words   = `'(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)`

	upperLetters = `\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}`
	lowerLetters = `\p{Ll}\p{Lm}\p{Lo}\p{M}`
	han          = `\u2E80-\u2FD5\u3005\u3007\u3021-\u3029\u3038-\u303B\u3400-\u4DBF\u4E00-\u9FFF\uF900-\uFAD9` + "\U00020000-\U000323AF"
	deepSeekCJK  = `[\u4E00-\u9FA5\u0800-\u4E00\uAC00-\uD7FF]+`
	// deepSeekLetters are the cased letters of Unicode 13.
	deepSeekLetters = `[\p{Lu}\p{Ll}\p{Lt}-[\u10D0-\u10FF\u2C2F\u2C5F\uA790-\uA7FF\uAB30-\uAB6F` + "\U00010570-\U000105BC\U00016E40-\U00016E7F\U0001D400-\U0001DFFF]]"
)

// llamaWords is Llama 3's pattern, with the given letters and run of digits.
func llamaWords(letters, digits string) []string {
	return []string{contraction + `|` + wordLead + `[` + letters + `]+|` + digits + `| ?[^\s` + letters + `\p{N}]+[\r\n]*|` + spaces}
}

// casedWords also ends a word where lower case turns to upper.
func casedWords(except, suffix, digits, afterSymbols string) string {
	upper, lower := `[`+upperLetters+except+`]`, `[`+lowerLetters+except+`]`
	return wordLead + upper + `*` + lower + `+` + suffix + `|` + wordLead + upper + `+` + lower + `*` + suffix +
		`|` + digits + `| ?[^\s\p{L}\p{N}]+` + afterSymbols + `|` + spaces
}

// preRules holds the rule for each value of tokenizer.ggml.pre.
var preRules = func() map[string]preRule {
	const optionalContraction = `(?:` + contraction + `)?`
	rules := map[string]preRule{}
	for names, rule := range map[string]preRule{
		"default": {patterns: []string{`[\p{P}$+<=>^~|]+`, gpt2Words, `\p{N}+`, `[0-9]{3}`}},
		"falcon":  {patterns: []string{"[\\p{P}$+<=>^~|`]+", gpt2Words, `[0-9]{3}`}},

		"gpt-2 phi-2 mpt olmo jais roberta-bpe modern-bert": {patterns: []string{gpt2Words}},
		"smollm starcoder refact command-r codeshell":       {patterns: []string{`\p{N}`, gpt2Words}},

		"llama-bpe llama3 llama-v3 falcon3 pixtral lfm2": {patterns: llamaWords(`\p{L}`, `\p{N}{1,3}`), wholeWords: true, addBOS: true},
		"dbrx smaug-bpe glm4 chatglm-bpe":                {patterns: llamaWords(`\p{L}`, `\p{N}{1,3}`)},
		"qwen2 deepseek-r1-qwen stablelm2":               {patterns: llamaWords(`\p{L}`, `\p{N}`)},
		"qwen35":                                         {patterns: llamaWords(`\p{L}\p{M}`, `\p{N}`)},

		"gpt-4o llama4": {patterns: []string{casedWords("", optionalContraction, `\p{N}{1,3}`, `[\r\n/]*`)}},
		"tekken":        {patterns: []string{casedWords("", "", `\p{N}`, `[\r\n/]*`)}, wholeWords: true, addBOS: true},
		"kimi-k2":       {patterns: []string{`[` + han + `]+|` + casedWords(`-[`+han+`]`, optionalContraction, `\p{N}{1,3}`, `[\r\n]*`)}},

		"deepseek-coder": {patterns: []string{`[\r\n]`, `\s?\p{L}+`, `\s?\p{P}+`, deepSeekCJK, `\p{N}`}},
		"deepseek-llm": {patterns: []string{
			`[\r\n]`, `\s?` + deepSeekLetters + `+`, `\s?[!-/:-~\uFF01-\uFF0F\uFF1A-\uFF5E\u2018-\u201F\u3000-\u3002]+`,
			`(?<!\s)\s+\z`, // the look-behind keeps a long run of spaces linear
			deepSeekCJK, `\p{N}+`,
		}},
		"deepseek-v3": {patterns: []string{
			`\p{N}{1,3}`, `[\u4E00-\u9FA5\u3040-\u30FF]+`,
			"[!-/:-@\\[-`{-~][A-Za-z]+|" + `[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|` + spaces,
		}},
		"gemma4": {patterns: []string{`\n+`}, addBOS: true},
	} {
		for name := range strings.FieldsSeq(names) {
			rules[name] = rule
		}
	}
	return rules
}()

// preByMerges knows well-known vocabularies by the start of the SHA-256 of their
// merges, with a line feed after each.
var preByMerges = map[string]string{
	"e3b0c44298fc1c14": "gpt-2", // no merges, so that any rule gives the same tokens
	"ac33235097fe06d4": "gpt-2",
	"b8976ea9a5406f0e": "llama-bpe",
	"599bab5407508877": "qwen2",
	"d9826c39f608134a": "smollm",
}

// recognizePreTokenizer is for files older than tokenizer.ggml.pre. With the wrong
// rule a model still runs, on tokens that it was not trained on.
func recognizePreTokenizer(merges []string) (*preTokenizer, error) {
	sum := sha256.New()
	for _, m := range merges {
		io.WriteString(sum, m+"\n")
	}
	if name, ok := preByMerges[fmt.Sprintf("%.8x", sum.Sum(nil))]; ok {
		return newPreTokenizer(name)
	}
	return nil, errors.New("tokenizer.ggml.pre is missing, and the vocabulary is not a known one, so how text is split is unknown; convert the model again")
}

type preTokenizer struct {
	preRule
	compiled []*regexp2.Regexp
}

func newPreTokenizer(name string) (*preTokenizer, error) {
	rule, ok := preRules[name]
	if !ok {
		return nil, fmt.Errorf("tokenizer.ggml.pre: the pre-tokenizer %.40q is not supported; these are: %s",
			name, strings.Join(slices.Sorted(maps.Keys(preRules)), ", "))
	}
	p := &preTokenizer{preRule: rule}
	for _, pattern := range rule.patterns {
		p.compiled = append(p.compiled, regexp2.MustCompile(pattern, regexp2.OptionMaxBacktrackingStackSize(-1)))
	}
	return p, nil
}

// split calls emit with each word of text. A byte that is not UTF-8 counts as a symbol.
func (p *preTokenizer) split(text string, emit func(word string)) {
	splitRunes(p.compiled, text, []rune(text), emit)
}

func splitRunes(patterns []*regexp2.Regexp, text string, runes []rune, emit func(string)) {
	if len(patterns) == 0 {
		emit(text)
		return
	}
	done := 0
	cut := func(end int) {
		if end == done {
			return
		}
		size := 0
		for range end - done {
			_, n := utf8.DecodeRuneInString(text[size:])
			size += n
		}
		splitRunes(patterns[1:], text[:size], runes[done:end], emit)
		text, done = text[size:], end
	}
	// Matching fails only on a limit of time or stack, and neither is set.
	_ = patterns[0].FindRunesMatches(runes, 0, func(m regexp2.MatchView) bool {
		start, length, _ := m.GroupRange(0)
		cut(start)
		cut(start + length)
		return true
	})
	cut(len(runes))
}
