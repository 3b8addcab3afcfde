package openai

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/service"
)

// inputUsage also puts u in the report.
func inputUsage(x *service.Exchange, u llm.Usage) object {
	x.Report.Usage = u
	return object{"prompt_tokens": u.Prompt, "total_tokens": u.Prompt}
}

// truncationFields are the ways in which clients ask for long texts to be cut.
type truncationFields struct {
	Truncate   any     `json:"truncate"`               // true, or Cohere's "END"
	Truncation *bool   `json:"truncation"`             // Voyage's and Jina's
	Tokens     *int    `json:"truncate_prompt_tokens"` // vLLM's, where -1 is the context
	Direction  *string `json:"truncation_direction"`
	Side       *string `json:"truncation_side"`
}

func (t *truncationFields) wanted(model *llm.Model) (bool, error) {
	given, _ := t.Truncate.(string)
	switch right := func(side *string) bool { return strings.EqualFold(service.ValueOr(side, "right"), "right") }; {
	case t.Truncate != nil && t.Truncate != true && t.Truncate != false && given != "END" && given != "NONE":
		return false, service.Invalid("truncate", `truncate must be true, false, "END" or "NONE"`)
	case !slices.Contains([]int{-1, model.Info().Context}, service.ValueOr(t.Tokens, -1)):
		return false, service.Invalid("truncate_prompt_tokens", "truncate_prompt_tokens must be -1 or the context, %d", model.Info().Context)
	case !right(t.Direction) || !right(t.Side):
		return false, service.Invalid("", "truncation_direction and truncation_side must be right")
	}
	return t.Truncate == true || given == "END" || service.ValueOr(t.Truncation, false) || t.Tokens != nil, nil
}

type embeddingRequest struct {
	truncationFields
	Input      inputs `json:"input"`
	Encoding   string `json:"encoding_format"`
	Dimensions *int   `json:"dimensions"`

	// ModelTokens says that ids in Input are of the model's vocabulary, and not OpenAI's.
	ModelTokens bool   `json:"model_tokens"`
	PromptName  string `json:"prompt_name"`
	InputType   string `json:"input_type"`
	Normalize   *bool  `json:"normalize"`
	Norm        *int   `json:"embd_normalize"`
}

// inputTypes gives the prompt for each input_type of Cohere, Voyage and NVIDIA.
var inputTypes = map[string]string{
	"query": "query", "search_query": "query", "document": "document", "search_document": "document", "passage": "document",
}

func (r *embeddingRequest) options(model *llm.Model) (o llm.EmbedOptions, err error) {
	switch width := model.Info().Width; {
	case r.Input.len() == 0 || r.Input.len() > service.MaxInputs:
		return o, service.Invalid("input", "there must be from 1 to %d inputs", service.MaxInputs)
	case len(r.Input.tokens) > 0 && !r.ModelTokens:
		return o, service.Invalid("input", "the input is token ids, which clients make with OpenAI's vocabulary and not this model's: "+
			`send text (in LangChain, set check_embedding_ctx_length=False), or add "model_tokens": true if the ids are the model's`)
	case !slices.Contains([]string{"", "float", "base64"}, r.Encoding):
		return o, service.Invalid("encoding_format", "the encoding must be float or base64")
	case r.Dimensions != nil && (*r.Dimensions < 1 || *r.Dimensions > width):
		return o, service.Invalid("dimensions", "dimensions must be from 1 to the model's %d", width)
	case r.PromptName != "" && r.InputType != "":
		return o, service.Invalid("input_type", "give prompt_name or input_type, not both")
	}
	o.Prompt, o.Dimensions = cmp.Or(r.PromptName, inputTypes[r.InputType], r.InputType), service.ValueOr(r.Dimensions, 0)
	o.Normalized, o.Unnormalized = service.ValueOr(r.Normalize, false) || r.Norm != nil, !service.ValueOr(r.Normalize, true)
	o.Truncate, err = r.wanted(model)
	return o, err
}

func embed(x *service.Exchange) error {
	var request embeddingRequest
	if err := x.Read(&request, unsupportedInEmbeddings); err != nil {
		return err
	}
	model := x.Model
	options, err := request.options(model)
	if err != nil {
		return err
	}
	if err := x.HoldVectors(request.Input.len(), model.Info().Width); err != nil {
		return err
	}
	var vectors [][]float32
	var usage llm.Usage
	if len(request.Input.tokens) > 0 {
		vectors, usage, err = model.EmbedTokens(x.Context, request.Input.tokens, &options)
	} else {
		vectors, usage, err = model.Embed(x.Context, request.Input.texts, &options)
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
	return x.JSON(object{"object": "list", "model": x.Report.Model, "data": data, "usage": inputUsage(x, usage)})
}

func rerank(x *service.Exchange) error {
	var request struct {
		truncationFields
		Query           *string  `json:"query"`
		Documents       content  `json:"documents"`
		TopN            *int     `json:"top_n"`
		ReturnDocuments bool     `json:"return_documents"`
		Fields          []string `json:"rank_fields"`
		Instruction     string   `json:"instruction"`
	}
	if err := x.Read(&request, unsupportedInRerank); err != nil {
		return err
	}
	model := x.Model
	switch {
	case request.Query == nil:
		return service.Invalid("query", "the query is missing")
	case len(request.Documents) == 0 || len(request.Documents) > service.MaxInputs:
		return service.Invalid("documents", "there must be from 1 to %d documents", service.MaxInputs)
	case service.ValueOr(request.TopN, 1) < 1:
		return service.Invalid("top_n", "top_n must be 1 or more")
	case len(request.Fields) > 0 && !slices.Equal(request.Fields, []string{"text"}):
		return service.Invalid("rank_fields", "rank_fields is not supported")
	}
	truncate, err := request.wanted(model)
	if err != nil {
		return err
	}
	documents, order := make([]string, len(request.Documents)), make([]int, len(request.Documents))
	for i, d := range request.Documents {
		if d.Text == nil {
			return service.Invalid("documents", `document %d must be a string, or an object with a string under "text"`, i+1)
		}
		documents[i], order[i] = *d.Text, i
	}
	// Each document is read after its own copy of the query.
	if err := x.HoldTokens(len(documents) * min(len(*request.Query)+len(request.Instruction), model.Info().Context)); err != nil {
		return err
	}
	scores, usage, err := model.Rerank(x.Context, *request.Query, documents, &llm.RerankOptions{Truncate: truncate, Instruction: request.Instruction})
	if err != nil {
		return err
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(scores[b], scores[a]) })
	var results []object
	for _, i := range order[:min(len(order), service.ValueOr(request.TopN, service.MaxInputs))] {
		result := object{"index": i, "relevance_score": scores[i]}
		if request.ReturnDocuments {
			result["document"] = object{"text": documents[i]}
		}
		results = append(results, result)
	}
	return x.JSON(object{"object": "list", "model": x.Report.Model, "results": results, "usage": inputUsage(x, usage)})
}
