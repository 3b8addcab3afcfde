package openai

import (
	"cmp"
	"encoding/binary"
	"net/http"
	"slices"

	"github.com/heddle/heddle/llm"
)

func inputUsage(u llm.Usage) object {
	return object{"prompt_tokens": u.Prompt, "total_tokens": u.Prompt}
}

func (h *handler) embed(out *response, r *http.Request) error {
	var request struct {
		named
		Input      inputs `json:"input"`
		Encoding   string `json:"encoding_format"`
		Dimensions *int   `json:"dimensions"`
	}
	model, err := h.read(r, &request)
	if err != nil {
		return err
	}
	switch width := model.Info().Width; {
	case request.Input.len() == 0 || request.Input.len() > maxInputs:
		return invalid("input", "there must be from 1 to %d inputs", maxInputs)
	case slices.Contains(request.Input.texts, ""):
		return invalid("input", "an input cannot be an empty string")
	case !slices.Contains([]string{"", "float", "base64"}, request.Encoding):
		return invalid("encoding_format", "the encoding must be float or base64")
	case valueOr(request.Dimensions, width) != width:
		return invalid("dimensions", "the model's embeddings have %d dimensions", width)
	}
	tokens := request.Input.tokens
	for _, text := range request.Input.texts {
		tokens = append(tokens, model.Tokenize(text, nil))
	}
	vectors, usage, err := model.EmbedTokens(r.Context(), tokens, nil)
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

func (h *handler) rerank(out *response, r *http.Request) error {
	var request struct {
		named
		Query           *string         `json:"query"`
		Documents       oneOrMore[part] `json:"documents"`
		TopN            *int            `json:"top_n"`
		ReturnDocuments bool            `json:"return_documents"`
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
	documents, order := make([]string, len(request.Documents)), make([]int, len(request.Documents))
	for i, d := range request.Documents {
		documents[i], order[i] = d.Text, i
	}
	scores, usage, err := model.Rerank(r.Context(), *request.Query, documents, nil)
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
