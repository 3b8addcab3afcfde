package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/internal/modelfile"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/pipeline"
	"github.com/heddle/heddle/tensor"
)

const (
	modelCard    = "README.md"
	rerankerName = "qwen3-reranker"

	// rerankerTask is the system prompt that Qwen3-Reranker was trained with.
	rerankerTask = "Judge whether the Document meets the requirements based on the Query and the Instruct provided."
)

// A reranker is Qwen3-Reranker: a decoder whose score is how much it prefers one answer to another.
type reranker struct {
	Yes *int `json:"true_token_id"`
	No  *int `json:"false_token_id"`

	instruction string
	declared    bool // by modules.json
}

// readReranker returns nil for any other Qwen 3. The settings of its first release are
// those of a chat model, so only the title of its model card tells them apart.
func readReranker(folder fs.FS, modules []module) (*reranker, error) {
	r := &reranker{instruction: pipeline.Instruction}
	if len(modules) == 0 {
		card, _ := modelfile.ReadText(folder, modelCard) // no model needs one
		if !strings.Contains("\n"+strings.ToLower(string(card)), "\n# "+rerankerName) {
			return nil, nil
		}
		return r, nil
	}
	if len(modules) != 2 || modules[1].class() != "LogitScore" {
		return nil, nil
	}
	config := path.Join(modules[1].Path, "config.json")
	if !modelfile.IsLocal(config) {
		return nil, fmt.Errorf("modules.json: %.100q is outside the model's folder", config)
	}
	var p sentencePipeline
	if err := cmp.Or(modelfile.ReadJSON(folder, config, r), p.readPrompts(folder), p.Check()); err != nil {
		return nil, err
	}
	if r.Yes == nil || r.No == nil {
		return nil, fmt.Errorf("%s must have both true_token_id and false_token_id", config)
	}
	prompt, _ := p.Prompt("") // it has been checked
	r.instruction, r.declared = cmp.Or(prompt, r.instruction), true
	return r, nil
}

func (r *reranker) template() string {
	return "<|im_start|>system\n" + rerankerTask + ` Note that the answer can only be "yes" or "no".<|im_end|>` + "\n" +
		"<|im_start|>user\n<Instruct>: " + r.instruction + "\n<Query>: {query}\n<Document>: {document}<|im_end|>\n" +
		"<|im_start|>assistant\n<think>\n\n</think>\n\n"
}

func (m *Model) describeReranker() error {
	c, r := m.config, m.sentences.reranker
	if chat, _ := gguf.Get[string](m.Metadata, "tokenizer.chat_template"); r.declared && !strings.Contains(chat, rerankerTask) {
		return errors.New(`modules.json: the module "LogitScore" is supported only with the chat template of Qwen3-Reranker`)
	}
	if !r.declared {
		tokens, _ := gguf.Get[[]string](m.Metadata, "tokenizer.ggml.tokens")
		r.Yes, r.No = new(slices.Index(tokens, "yes")), new(slices.Index(tokens, "no"))
	}
	if min(*r.Yes, *r.No) < 0 || max(*r.Yes, *r.No) >= c.Vocabulary {
		return errors.New("the vocabulary lacks the reranker's tokens for yes and no")
	}
	c.Set("pooling_type", hf.PoolRank)
	c.Set("classifier.output_labels", []string{"yes", "no"})
	m.Metadata.Set(pipeline.RerankTemplate, r.template())
	m.Metadata.Set("tokenizer.chat_templates", []string{"rerank"})
	return nil
}

// classifier returns the two rows of the output matrix that the reranker needs.
func (r *reranker) classifier(c *hf.Config, weights *hf.Weights) tensor.Source {
	name := hf.Head + ".weight"
	if c.Tied && !weights.Has(name) {
		name = "embed_tokens.weight"
	}
	output := weights.Read(name, tensor.Shape{c.Vocabulary, c.Width})
	row := func(i int) tensor.Source { return derive.Sliced{Source: output, Start: i, End: i + 1} }
	return derive.Join(0, []tensor.Source{row(*r.Yes), row(*r.No)})
}
