package tokenizer

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/heddle/heddle/gguf"
)

// endSpellings are tokens that end a generation whether or not a file says so.
var endSpellings = []string{
	"<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>", "<|end|>", "<|return|>", "<|call|>",
	"<end_of_turn>", "<end_of_utterance>", "<eos>", "<turn|>", "<|tool_response>", "<EOT>", "[EOT]", "[EOS]",
	"<｜end▁of▁sentence｜>", "<|fim_pad|>", "<|repo_name|>", "<|file_sep|>", "<|flush|>", "<|calls|>",
}

// roleSpellings are the usual spellings of the token for each role.
var roleSpellings = map[string][]string{
	"bos":       {"<s>", "<bos>", "[CLS]", "<|begin_of_text|>", "<|startoftext|>", "<｜begin▁of▁sentence｜>"},
	"eos":       append([]string{"</s>"}, endSpellings...),
	"eot":       {"<|eot_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<turn|>", "<EOT>", "[EOT]"},
	"eom":       {"<|eom_id|>"},
	"cls":       {"[CLS]"},
	"seperator": {"[SEP]", "</s>"},
	"unknown":   {"[UNK]", "<unk>"},
}

// bySpelling returns the one token that has a usual spelling for a role. If there are
// none or several, it returns fallback, or None if that is outside the vocabulary.
func (v *vocabulary) bySpelling(role string, fallback int32) int32 {
	var found []int32
	for id := range int32(v.Len()) {
		if (v.IsControl(id) || v.kinds[id] == UserDefined) && slices.Contains(roleSpellings[role], v.Spelling(id)) {
			found = append(found, id)
		}
	}
	switch {
	case len(found) == 1:
		return found[0]
	case v.has(fallback):
		return fallback
	}
	return None
}

// id returns the token that a file names for a role, or fallback if it names none,
// which some write as -1. Any other id outside the vocabulary is an error, unless a
// token's spelling shows which was meant.
func (l *loader) id(v *vocabulary, role string, fallback int32) int32 {
	switch id := get(l, role+"_token_id", -1); {
	case id == -1 || int64(id) == math.MaxUint32:
		return fallback
	case 0 <= id && id < v.Len():
		return int32(id)
	case v.bySpelling(role, None) == None:
		l.err = cmp.Or(l.err, fmt.Errorf("%s%s_token_id is %d, outside the vocabulary of %d", metadataPrefix, role, id, v.Len()))
	}
	return v.bySpelling(role, None)
}

// marker returns the token for "bos" or "eos", and whether it is added to each text.
func (l *loader) marker(v *vocabulary, role string, id int32, add bool) (int32, bool) {
	if add && id == None {
		if id = v.bySpelling(role, None); id == None && get(l, "add_"+role+"_token", false) {
			l.err = cmp.Or(l.err, fmt.Errorf("%sadd_%s_token is set, but %[2]s_token_id names no token", metadataPrefix, role))
		}
	}
	return id, add && id != None
}

// ids returns a list of tokens.
func (l *loader) ids(v *vocabulary, key string) (ids []int32) {
	for _, id := range get(l, key, []int(nil)) {
		if id < 0 || id >= v.Len() {
			l.err = cmp.Or(l.err, fmt.Errorf("%s%s has %d, outside the vocabulary of %d", metadataPrefix, key, id, v.Len()))
		}
		ids = append(ids, int32(id))
	}
	return ids
}

func (l *loader) findEnds(t *Tokenizer) {
	v := &t.vocabulary
	ids := append([]int32{t.eos, l.id(v, "eot", None), l.id(v, "eom", None)}, l.ids(v, "eos_token_ids")...)
	// In gpt-oss and Solar Open, <|end|> closes one message of a turn, and these the turn.
	harmony := t.Special("<|return|>") != None && t.Special("<|call|>") != None || t.Special("<|calls|>") != None
	for _, spelling := range endSpellings {
		if spelling != "<|end|>" || !harmony {
			ids = append(ids, t.Special(spelling))
		}
	}
	slices.Sort(ids)
	t.ends = slices.DeleteFunc(slices.Compact(ids), func(id int32) bool { return id == None })
}

func (l *loader) findEdges(t *Tokenizer) {
	t.edges = map[int32]edge{}
	for key, rule := range map[string]edge{"lstrip_token_ids": stripLeft, "rstrip_token_ids": stripRight, "single_word_token_ids": singleWord} {
		for _, id := range l.ids(&t.vocabulary, key) {
			t.edges[id] |= rule
		}
	}
	if _, listed := l.metadata.Lookup(metadataPrefix + "rstrip_token_ids"); listed || !isPhi3(l.metadata, t.model) {
		return
	}
	for _, s := range t.specials.sorted {
		if !slices.Contains([]string{"<s>", "<unk>", "<|endoftext|>"}, s.spelling) {
			t.edges[s.id] |= stripRight
		}
	}
}

// isPhi3 recognizes Phi-3's tokenizer in other converters' files. Phi-4 has its architecture
// but BPE, and some files of Phi-3 have only its name, which is what llama.cpp goes by.
func isPhi3(metadata *gguf.Metadata, m model) bool {
	architecture, _ := gguf.GetOr(metadata, "general.architecture", "")
	name, _ := gguf.GetOr(metadata, "general.name", "")
	_, ok := m.(*sentencePiece)
	name = strings.ToLower(name)
	return ok && architecture == "phi3" || strings.Contains(name, "phi-3") || strings.Contains(name, "phi3")
}
