package checkpoint

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/heddle/heddle/llm/internal/tokenizer"
)

const roleSeparator = "seperator" // as GGUF spells it

// tokenizerSettings gathers what the files around a tokenizer say of it.
type tokenizerSettings struct {
	BOS       spelling `json:"bos_token"`
	EOS       spelling `json:"eos_token"`
	Unknown   spelling `json:"unk_token"`
	Separator spelling `json:"sep_token"`
	Padding   spelling `json:"pad_token"`
	Mask      spelling `json:"mask_token"`
	CLS       spelling `json:"cls_token"`

	// These count only where there is no tokenizer.json.
	Class        string   `json:"tokenizer_class"`
	Lowercase    *bool    `json:"do_lower_case"`
	StripAccents *bool    `json:"strip_accents"`
	Ideographs   *bool    `json:"tokenize_chinese_chars"`
	SplitsWords  *bool    `json:"do_basic_tokenize"`
	Unsplit      []string `json:"never_split"`

	AddBOS      *bool              `json:"add_bos_token"`
	AddEOS      *bool              `json:"add_eos_token"`
	PrefixSpace *bool              `json:"add_prefix_space"`
	Added       map[int]addedToken `json:"added_tokens_decoder"`
	Templates   templates          `json:"chat_template"`

	oldAdded map[string]int
	ids      struct {
		BOS        idList  `json:"bos_token_id"`
		EOS        idList  `json:"eos_token_id"`
		Suppressed []int32 `json:"suppress_tokens"`
	}
}

// A spelling is a token's text, written alone or in an object.
type spelling string

func (s *spelling) UnmarshalJSON(data []byte) error {
	if data[0] == '{' {
		return json.Unmarshal(data, &struct{ Content *string }{(*string)(s)})
	}
	return json.Unmarshal(data, (*string)(s))
}

// An idList is written as one id or several.
type idList []int

func (l *idList) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	if data[0] != '[' {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	return json.Unmarshal(data, (*[]int)(l))
}

// read goes from the weakest file to the strongest.
func (s *tokenizerSettings) read(folder fs.FS) error {
	return cmp.Or(
		readOptional(folder, "config.json", &struct {
			Text any `json:"text_config"`
		}{&s.ids}),
		readOptional(folder, "config.json", &s.ids),
		readOptional(folder, "generation_config.json", &s.ids),
		readOptional(folder, "added_tokens.json", &s.oldAdded),
		readOptional(folder, "special_tokens_map.json", s),
		readOptional(folder, "chat_template.json", s),
		readOptional(folder, "tokenizer_config.json", s),
	)
}

func (s *tokenizerSettings) apply(v *vocabulary) error {
	if err := s.addTokens(v); err != nil {
		return fmt.Errorf("added tokens: %w", err)
	}
	assign := func(role string, id int) {
		if _, taken := v.roles[role]; !taken && 0 <= id && id < len(v.tokens) {
			v.roles[role] = id
		}
	}
	for role, text := range map[string]spelling{
		"bos": s.BOS, "eos": s.EOS, "unknown": s.Unknown, roleSeparator: s.Separator, "padding": s.Padding, "mask": s.Mask,
	} {
		if id, ok := v.ids[string(text)]; ok && text != "" {
			assign(role, id)
			if v.types[id] == tokenizer.UserDefined {
				v.types[id] = tokenizer.Control
			}
		}
	}
	if v.model == "bert" {
		return nil
	}

	for _, id := range s.ids.BOS {
		assign("bos", id)
	}
	// GGUF has roles for three tokens that end generation. Any more go in a list.
	ends := s.ids.EOS
	if id, ok := v.ids[string(s.EOS)]; ok {
		ends = slices.Insert(ends, 0, id)
	}
	for _, id := range ends {
		placed := slices.ContainsFunc([]string{"eos", "eot", "eom"}, func(role string) bool {
			assign(role, id)
			return v.roles[role] == id
		})
		if !placed && 0 <= id && id < len(v.tokens) {
			v.lists["eos_token_ids"] = append(v.lists["eos_token_ids"], int32(id))
		}
	}
	for name, value := range map[string]*bool{"add_bos_token": s.AddBOS, "add_eos_token": s.AddEOS} {
		if value != nil {
			v.switches[name] = *value
		}
	}
	if v.model == "gemma4" { // which needs its BOS, though its files may leave that to the chat template
		if v.switches["add_bos_token"] = true; len(s.ids.Suppressed) > 0 {
			v.lists["suppress_tokens"] = s.ids.Suppressed
		}
	}
	if _, ok := v.roles["eos"]; !ok && len(ends) > 0 && slices.Max(ends) >= len(v.tokens) {
		return fmt.Errorf("eos_token_id is %d, but vocab_size is %d", slices.Max(ends), len(v.tokens))
	}
	if _, ok := v.roles["bos"]; !ok && v.switches["add_bos_token"] && len(s.ids.BOS) > 0 {
		return fmt.Errorf("bos_token_id is %d, but vocab_size is %d", s.ids.BOS[0], len(v.tokens))
	}
	if s.PrefixSpace != nil && v.model == "llama" {
		v.switches["add_space_prefix"] = *s.PrefixSpace
	}
	if s.PrefixSpace != nil && *s.PrefixSpace && v.model == "gpt2" && v.switches["add_sep_token"] { // as RoBERTa's taggers ask
		v.prepend = "always"
	}
	return nil
}

func (s *tokenizerSettings) addTokens(v *vocabulary) error {
	var added []addedToken
	for _, id := range slices.Sorted(maps.Keys(s.Added)) {
		t := s.Added[id]
		t.ID = id
		added = append(added, t)
	}
	for _, text := range sortedKeys(s.oldAdded) {
		added = append(added, addedToken{ID: s.oldAdded[text], Content: text})
	}
	for _, t := range added {
		if err := v.add(t); err != nil {
			return err
		}
	}
	return nil
}
