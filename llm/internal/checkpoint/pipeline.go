package checkpoint

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/modelfile"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/pipeline"
)

var poolings = map[string]uint32{"mean": hf.PoolMean, "mean_tokens": hf.PoolMean, "cls": hf.PoolCLS, "cls_token": hf.PoolCLS, "lasttoken": hf.PoolLast}

// describeUse writes how the model's makers mean it to be run.
func (m *Model) describeUse() error {
	p, err := readPipeline(m.folder)
	if err != nil {
		return err
	}
	if p.pooling != 0 {
		m.config.Set("pooling_type", p.pooling)
	}
	if m.sentences = p; p.reranker != nil {
		if err := m.describeReranker(); err != nil {
			return err
		}
	}
	if err := m.describeDense(); err != nil {
		return err
	}
	if p.lowercase {
		if model, _ := gguf.Get[string](m.Metadata, "tokenizer.ggml.model"); model != "bert" {
			return errors.New("do_lower_case of sentence-transformers is supported only for WordPiece")
		}
		m.Metadata.Set("tokenizer.ggml.normalizer.lowercase", true)
	}
	p.Write(m.Metadata)
	return writeSampling(m.Metadata, m.folder)
}

// Recommended returns the keys that Describe gives a folder for sampling and for the
// pipeline of sentence-transformers. It reads only a few small files.
func Recommended(folder fs.FS) (*gguf.Metadata, error) {
	p, err := readPipeline(folder)
	if err != nil {
		return nil, err
	}
	m := new(gguf.Metadata)
	if p.Write(m); p.reranker != nil {
		m.Set(pipeline.RerankTemplate, p.reranker.template())
	}
	return m, writeSampling(m, folder)
}

// A sentencePipeline is what sentence-transformers puts around a model.
type sentencePipeline struct {
	pipeline.Settings
	pooling   uint32
	lowercase bool
	dense     []string  // the folders of its Dense modules
	reranker  *reranker // or nil
}

func readPipeline(folder fs.FS) (*sentencePipeline, error) {
	var (
		p       sentencePipeline
		modules []module
		model   struct {
			Architectures []string
			Type          string  `json:"model_type"`
			Problem       string  `json:"problem_type"`
			Positions     float64 `json:"max_position_embeddings"`
		}
		tokenizer struct {
			MaxLength float64 `json:"model_max_length"` // 1e30 if there is none
		}
	)
	err := cmp.Or(
		readOptional(folder, "modules.json", &modules),
		readOptional(folder, "config.json", &model),
		readOptional(folder, "tokenizer_config.json", &tokenizer),
	)
	if err != nil {
		return nil, err
	}
	// Newer versions leave max_seq_length to the tokenizer, as cross-encoders always have.
	is := func(suffix string) bool {
		return slices.ContainsFunc(model.Architectures, func(class string) bool { return strings.HasSuffix(class, suffix) })
	}
	scores := is(hf.ForTexts)
	if is(hf.ForTokens) {
		p.Problem = pipeline.Tagging
	} else if scores && model.Problem != pipeline.OneLabel {
		p.Problem = model.Problem
	}
	if model.Type == "qwen3" && is("ForCausalLM") {
		if p.reranker, err = readReranker(folder, modules); p.reranker != nil || err != nil {
			return &p, err
		}
	}
	if n := tokenizer.MaxLength; len(modules) > 0 && n < 1<<30 || scores && n < model.Positions {
		p.MaxLength = int(n)
	}
	if len(modules) == 0 {
		return &p, p.Check()
	}
	if err := cmp.Or(p.readModules(folder, modules), p.readTransformer(folder), p.readPrompts(folder), p.Check()); err != nil {
		return nil, err
	}
	if prompt, _ := p.Prompt(""); scores && prompt != "" {
		return nil, errors.New("default_prompt_name is not supported for a cross-encoder")
	}
	return &p, nil
}

type module struct{ Path, Type string }

func (m module) class() string { return strings.TrimPrefix(path.Ext(m.Type), ".") }

// vector is the name, in JSON, under which modules hand on a text's embedding.
const vector = `"sentence_embedding"`

func (p *sentencePipeline) readModules(folder fs.FS, modules []module) (err error) {
	order := []string{"Transformer", "Pooling", "Dense", "Normalize"}
	expected := slices.Concat(order[:2], slices.Repeat(order[2:3], len(hf.DenseNames)), order[3:])
	for _, m := range modules {
		for m.class() != "Dense" && len(expected) > 0 && expected[0] == "Dense" { // they are optional
			expected = expected[1:]
		}
		class, config := m.class(), path.Join(m.Path, "config.json")
		switch {
		case !slices.Contains(order, class):
			err = hf.Unsupported("modules.json: the module", class, order...)
		case !modelfile.IsLocal(config):
			err = fmt.Errorf("modules.json: %.100q is outside the model's folder", config)
		case !strings.HasPrefix(m.Type, "sentence_transformers."):
			err = fmt.Errorf("modules.json: the module %.100q is the repository's own code, which is not supported", m.Type)
		case len(expected) == 0 || class != expected[0]:
			err = fmt.Errorf("modules.json: the modules must come in the order %s, with at most %d Dense", strings.Join(order, ", "), len(hf.DenseNames))
		case class == "Transformer" && config != "config.json":
			err = fmt.Errorf("modules.json: a Transformer in the folder %.100q is not supported", m.Path)
		case class == "Pooling":
			p.Unnormalized, err = true, p.readPooling(folder, config)
		case class == "Dense":
			p.dense = append(p.dense, path.Dir(config))
		case class == "Normalize":
			p.Unnormalized, err = false, onlySettings(folder, config, map[string][]string{"module_input_name": {vector}, "module_output_name": {vector}})
		}
		if err != nil {
			return err
		}
		expected = expected[1:]
	}
	return nil
}

func (p *sentencePipeline) readPooling(folder fs.FS, name string) error {
	var settings map[string]any
	if err := modelfile.ReadJSON(folder, name, &settings); err != nil {
		return err
	}
	// The mode is one setting, or in older files a switch for each.
	var modes []string
	for _, key := range sortedKeys(settings) {
		if mode, ok := strings.CutPrefix(key, "pooling_mode_"); ok && settings[key] == true {
			modes = append(modes, mode)
		} else if key == "pooling_mode" {
			modes = append(modes, strings.Trim(fmt.Sprint(settings[key]), "[]"))
			break // it overrides the switches, which come after it
		}
	}
	mode := strings.Join(modes, " ")
	if p.pooling, p.ExcludePrompt = poolings[mode], settings["include_prompt"] == false; p.pooling == 0 {
		return hf.Unsupported(name+": the pooling", mode, "mean", "cls", "lasttoken")
	}
	return nil
}

func (p *sentencePipeline) readTransformer(folder fs.FS) error {
	names, _ := fs.Glob(folder, "sentence_*_config.json") // the pattern is valid
	if len(names) == 0 {
		return nil
	}
	name := names[max(slices.Index(names, "sentence_bert_config.json"), 0)]
	output := func(name string) string { return `{"text":{"method":"forward","method_output_name":"` + name + `"}}` }
	return cmp.Or(
		modelfile.ReadJSON(folder, name, &struct {
			MaxLength *int  `json:"max_seq_length"`
			Lowercase *bool `json:"do_lower_case"`
		}{&p.MaxLength, &p.lowercase}),
		onlySettings(folder, name, map[string][]string{
			"max_seq_length": nil, "do_lower_case": nil, "unpad_inputs": nil,
			"transformer_task":   {`"feature-extraction"`, `"sequence-classification"`},
			"modality_config":    {output("last_hidden_state"), output("logits")},
			"module_output_name": {`"token_embeddings"`, `"scores"`},
		}),
	)
}

func (p *sentencePipeline) readPrompts(folder fs.FS) error {
	const name = "config_sentence_transformers.json"
	kind := "SentenceTransformer"
	err := readOptional(folder, name, &struct {
		Kind       *string            `json:"model_type"`
		Prompts    *map[string]string `json:"prompts"`
		Default    *string            `json:"default_prompt_name"`
		Dimensions *int               `json:"truncate_dim"`
	}{&kind, &p.Prompts, &p.DefaultPrompt, &p.Dimensions})
	if kinds := []string{"SentenceTransformer", "CrossEncoder"}; err == nil && !slices.Contains(kinds, kind) {
		return hf.Unsupported(name+": model_type", kind, kinds...)
	}
	return err
}

// onlySettings refuses a setting that is neither empty nor known. A known one may
// have the values listed for it, in compact JSON, or any if there is no list.
func onlySettings(folder fs.FS, name string, known map[string][]string) error {
	var settings map[string]any
	if err := readOptional(folder, name, &settings); err != nil {
		return err
	}
	for _, key := range sortedKeys(settings) {
		value, _ := json.Marshal(settings[key]) // it came from JSON
		allowed, ok := known[key]
		if (!ok || allowed != nil) && !slices.Contains(append(allowed, "null", "{}"), string(value)) {
			return fmt.Errorf("%s: the setting %.80q is not supported with the value %.200s", name, key, value)
		}
	}
	return nil
}
