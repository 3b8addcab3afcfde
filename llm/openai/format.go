package openai

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/heddle/heddle/llm/internal/service"
)

// formatFields are all the ways in which a request can say what form its answer must have.
type formatFields struct {
	ResponseFormat format         `json:"response_format"`
	JSONSchema     service.Quoted `json:"json_schema"` // llama-server's

	// These are vLLM's, as it named them at first and as it does now.
	GuidedJSON   service.Quoted `json:"guided_json"`
	GuidedChoice []string       `json:"guided_choice"`
	GuidedRegex  string         `json:"guided_regex"`
	Structured   struct {
		JSON       service.Quoted `json:"json"`
		Choice     []string       `json:"choice"`
		Regex      string         `json:"regex"`
		JSONObject bool           `json:"json_object"`

		Grammar      string `json:"grammar"`
		Tag          string `json:"structural_tag"`
		Whitespace   string `json:"whitespace_pattern"`
		NoWhitespace bool   `json:"disable_any_whitespace"`
		NoAdditional bool   `json:"disable_additional_properties"`
	} `json:"structured_outputs"`
}

// A format has its schema beside its type, or in a wrapper, as chat completions want it.
type format struct {
	Type    string      `json:"type"`
	Schema  service.Raw `json:"schema"`
	Wrapper service.Raw `json:"json_schema"`
}

// schema returns nil unless the format has one. isJSON is set if it asks for JSON at all.
func (f format) schema(param string) (schema []byte, isJSON bool, err error) {
	switch {
	case !slices.Contains([]string{"", "text", "json_object", "json_schema"}, f.Type):
		return nil, false, service.Invalid(param+".type", "the format must be text, json_object or json_schema")
	case f.Schema == nil && f.Wrapper == nil && f.Type == "json_schema":
		return nil, false, service.Invalid(param+".json_schema", "json_schema is missing")
	case f.Schema == nil && f.Wrapper == nil:
		return nil, f.Type == "json_object", nil
	case f.Type == "text" || f.Schema != nil && f.Wrapper != nil:
		return nil, false, service.Invalid(param, "%s has a schema that does not suit its type, or two", param)
	case f.Schema != nil:
		return f.Schema, true, nil
	}
	var members map[string]service.Raw
	if json.Unmarshal(f.Wrapper, &members) != nil {
		return nil, false, service.Invalid(param+".json_schema", "json_schema must be an object")
	}
	schema, wrapped := members["schema"]
	for name := range members {
		if !wrapped && name != "name" && name != "description" && name != "strict" {
			return f.Wrapper, true, nil // it is the schema itself
		}
	}
	return schema, true, nil
}

var anyObject = json.RawMessage(`{"type":"object"}`)

func (f *formatFields) constrain(g *service.Generation) error {
	s := f.Structured
	if names := setNames(map[string]bool{
		"grammar": s.Grammar != "", "structural_tag": s.Tag != "", "whitespace_pattern": s.Whitespace != "",
		"disable_any_whitespace": s.NoWhitespace, "disable_additional_properties": s.NoAdditional,
	}); names != nil {
		return service.Invalid("structured_outputs."+names[0], "structured_outputs.%s is not supported", names[0])
	}
	schema, isJSON, err := f.ResponseFormat.schema("response_format")
	if err != nil {
		return err
	}
	// At most one of each kind is set, or the request is refused below.
	g.Schema = slices.Concat[[]byte](schema, f.JSONSchema, f.GuidedJSON, s.JSON)
	g.OneOf, g.Pattern = slices.Concat(f.GuidedChoice, s.Choice), f.GuidedRegex+s.Regex
	anyWillDo := len(g.Schema) == 0
	if anyWillDo && (isJSON || s.JSONObject) {
		g.Schema = anyObject
	}
	switch names := setNames(map[string]bool{
		"response_format": schema != nil || isJSON && anyWillDo, "json_schema": len(f.JSONSchema) > 0,
		"guided_json": len(f.GuidedJSON) > 0, "guided_choice": f.GuidedChoice != nil, "guided_regex": f.GuidedRegex != "",
		"structured_outputs.json": len(s.JSON) > 0, "structured_outputs.json_object": s.JSONObject && anyWillDo && !isJSON,
		"structured_outputs.choice": s.Choice != nil, "structured_outputs.regex": s.Regex != "",
	}); {
	case len(names) > 1:
		return service.Invalid(names[0], "%s cannot be combined with %s", names[0], names[1])
	case len(g.OneOf) == 0 && (f.GuidedChoice != nil || s.Choice != nil):
		return service.Invalid(names[0], "%s has nothing to choose from", names[0])
	}
	return nil
}

func setNames(set map[string]bool) []string {
	maps.DeleteFunc(set, func(_ string, isSet bool) bool { return !isSet })
	return slices.Sorted(maps.Keys(set))
}
