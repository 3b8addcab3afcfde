package openai

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/heddle/heddle/llm"
)

func inputUsage(u llm.Usage) object {
	return object{"prompt_tokens": u.Prompt, "total_tokens": u.Prompt}
}

// truncation holds the ways in which clients ask for long texts to be cut.
type truncation struct {
	Truncate   any     `json:"truncate"`               // true, or Cohere's "END"
	Truncation *bool   `json:"truncation"`             // Voyage's and Jina's
	Tokens     *int    `json:"truncate_prompt_tokens"` // vLLM's, where -1 is the context
	Direction  *string `json:"truncation_direction"`
	Side       *string `json:"truncation_side"`
}

func (t *truncation) wanted(model *llm.Model) (bool, error) {
	given, _ := t.Truncate.(string)
	switch right := func(side *string) bool { return strings.EqualFold(valueOr(side, "right"), "right") }; {
	case t.Truncate != nil && t.Truncate != true && t.Truncate != false && given != "END" && given != "NONE":
		return false, invalid("truncate", `truncate must be true, false, "END" or "NONE"`)
	case !slices.Contains([]int{-1, model.Info().Context}, valueOr(t.Tokens, -1)):
		return false, invalid("truncate_prompt_tokens", "truncate_prompt_tokens must be -1 or the context, %d", model.Info().Context)
	case !right(t.Direction) || !right(t.Side):
		return false, invalid("", "truncation_direction and truncation_side must be right")
	}
	return t.Truncate == true || given == "END" || valueOr(t.Truncation, false) || t.Tokens != nil, nil
}

type embeddingRequest struct {
	named
	truncation
	Input      inputs `json:"input"`
	Encoding   string `json:"encoding_format"`
	Dimensions *int   `json:"dimensions"`

	// ModelTokens says that ids in Input are of the model's vocabulary, and not OpenAI's.
	ModelTokens bool   `json:"model_tokens"`
	PromptName  string `json:"prompt_name"`
	InputType   string `json:"input_type"`
	Normalize   *bool  `json:"normalize"`

	// These are other servers', and would change the vectors.
	Norm        *int   `json:"embd_normalize"`
	Markers     *bool  `json:"add_special_tokens"`
	Activation  *bool  `json:"use_activation"`
	Messages    raw    `json:"messages"`
	Task        string `json:"task"`
	Instruction string `json:"instruction"`
	Type        string `json:"embed_dtype"`
	Endianness  string `json:"endianness"`
}

// inputTypes gives the prompt for each input_type of Cohere, Voyage and NVIDIA.
var inputTypes = map[string]string{
	"query": "query", "search_query": "query", "document": "document", "search_document": "document", "passage": "document",
}

func (r *embeddingRequest) options(model *llm.Model) (o llm.EmbedOptions, err error) {
	switch width := model.Info().Width; {
	case r.Input.len() == 0 || r.Input.len() > maxInputs:
		return o, invalid("input", "there must be from 1 to %d inputs", maxInputs)
	case len(r.Input.tokens) > 0 && !r.ModelTokens:
		return o, invalid("input", "the input is token ids, which clients make with OpenAI's vocabulary and not this model's: "+
			`send text (in LangChain, set check_embedding_ctx_length=False), or add "model_tokens": true if the ids are the model's`)
	case !slices.Contains([]string{"", "float", "base64"}, r.Encoding):
		return o, invalid("encoding_format", "the encoding must be float or base64")
	case valueOr(r.Dimensions, width) != width:
		return o, invalid("dimensions", "the model's embeddings have %d dimensions", width)
	case r.PromptName != "" && r.InputType != "":
		return o, invalid("input_type", "give prompt_name or input_type, not both")
	}
	o.Prompt = cmp.Or(r.PromptName, inputTypes[r.InputType], r.InputType)
	o.Normalized, o.Unnormalized = valueOr(r.Normalize, false) || r.Norm != nil, !valueOr(r.Normalize, true)
	o.Truncate, err = r.wanted(model)
	return o, cmp.Or(err, refuseFields(map[string]bool{
		"embd_normalize": valueOr(r.Norm, 2) != 2, "add_special_tokens": !valueOr(r.Markers, true), "use_activation": !valueOr(r.Activation, true),
		"messages": r.Messages != nil, "task": r.Task != "", "instruction": r.Instruction != "",
		"embed_dtype": cmp.Or(r.Type, "float32") != "float32", "endianness": r.Endianness == "big",
	}))
}

func (h *handler) embed(out *response, r *http.Request) error {
	var request embeddingRequest
	model, err := h.read(r, &request)
	if err != nil {
		return err
	}
	options, err := request.options(model)
	if err != nil {
		return err
	}
	var vectors [][]float32
	var usage llm.Usage
	if len(request.Input.tokens) > 0 {
		vectors, usage, err = model.EmbedTokens(r.Context(), request.Input.tokens, &options)
	} else {
		vectors, usage, err = model.Embed(r.Context(), request.Input.texts, &options)
	}
	if err != nil {
		return err
	}
	data := make([]object, len(vectors))
	for i, vector := range vectors {
		data[i] = object{"object": "embedding", "index": i, "embedding": vector}
		if request.Encoding == "base64" { // which is how JSON writes bytes
			if data[i]["embedding"], err = binary.Append(nil, binary.LittleEndian, vector); err != nil {
				return err
			}
		}
	}
	return out.json(http.StatusOK, object{"object": "list", "model": request.Model, "data": data, "usage": inputUsage(usage)})
}

// A document is written as its text, or as an object with that under "text".
type document struct {
	Text *string `json:"text"`
}

func (d *document) UnmarshalJSON(data []byte) error {
	type fields document
	if data[0] == '{' {
		return json.Unmarshal(data, (*fields)(d))
	}
	return json.Unmarshal(data, &d.Text)
}

func (h *handler) rerank(out *response, r *http.Request) error {
	var request struct {
		named
		truncation
		Query           *string             `json:"query"`
		Documents       oneOrMore[document] `json:"documents"`
		TopN            *int                `json:"top_n"`
		ReturnDocuments bool                `json:"return_documents"`

		// These are other servers', and would change the scores.
		PerDocument *int     `json:"max_tokens_per_doc"`
		Fields      []string `json:"rank_fields"`
		Instruction string   `json:"instruction"`
		Activation  bool     `json:"use_activation"`
	}
	model, err := h.read(r, &request)
	if err != nil {
		return err
	}
	switch {
	case request.Query == nil:
		return invalid("query", "the query is missing")
	case len(request.Documents) == 0 || len(request.Documents) > maxInputs:
		return invalid("documents", "there must be from 1 to %d documents", maxInputs)
	case valueOr(request.TopN, 1) < 1:
		return invalid("top_n", "top_n must be 1 or more")
	}
	truncate, err := request.wanted(model)
	if err := cmp.Or(err, refuseFields(map[string]bool{
		"max_tokens_per_doc": request.PerDocument != nil, "rank_fields": len(request.Fields) > 0 && !slices.Equal(request.Fields, []string{"text"}),
		"instruction": request.Instruction != "", "use_activation": request.Activation,
	})); err != nil {
		return err
	}
	documents, order := make([]string, len(request.Documents)), make([]int, len(request.Documents))
	for i, d := range request.Documents {
		if d.Text == nil {
			return invalid("documents", `document %d must be a string, or an object with a string under "text"`, i+1)
		}
		documents[i], order[i] = *d.Text, i
	}
	scores, usage, err := model.Rerank(r.Context(), *request.Query, documents, &llm.RerankOptions{Truncate: truncate})
	if err != nil {
		return err
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(scores[b], scores[a]) })
	var results []object
	for _, i := range order[:min(len(order), valueOr(request.TopN, maxInputs))] {
		result := object{"index": i, "relevance_score": scores[i]}
		if request.ReturnDocuments {
			result["document"] = object{"text": documents[i]}
		}
		results = append(results, result)
	}
	return out.json(http.StatusOK, object{"object": "list", "model": request.Model, "results": results, "usage": inputUsage(usage)})
}
