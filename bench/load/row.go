package main

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"strings"
)

type object = map[string]any

// settings are the fields that each word of a row adds to a request.
var settings = map[string]object{
	"penalty":  {"presence_penalty": 1.5},
	"logprobs": {"logprobs": 5},
	// No reply is long enough to finish this list, so it needs no ignore_eos.
	"schema": {"ignore_eos": false, "response_format": object{"type": "json_schema", "json_schema": object{
		"name": "strings", "schema": object{"type": "array", "minItems": 400, "items": object{"type": "string", "maxLength": 40}},
	}}},
}

// A row is one kind of traffic.
type row struct {
	clients, prompt, output int
	fields                  object
}

// The limits on a row keep its requests within a gigabyte or so.
const maxClients, maxTokens = 1 << 14, 1 << 27

func parseRow(text string) (r row, err error) {
	words := strings.Split(text, ",")
	for i, size := range []*int{&r.clients, &r.prompt, &r.output} {
		if i < len(words) {
			*size, err = strconv.Atoi(words[i])
		}
		if err != nil || *size < 1 {
			return r, fmt.Errorf("the row %q must begin with three positive numbers: clients, prompt tokens and output tokens", text)
		}
	}
	if r.clients > maxClients || max(r.prompt, r.output) > maxTokens/r.clients {
		return r, fmt.Errorf("the row %q has more than %d clients, or %d tokens in all", text, maxClients, maxTokens)
	}
	r.fields = object{
		"max_tokens": r.output, "ignore_eos": true, "temperature": 0.7, "top_p": 0.9,
		"stream": true, "stream_options": object{"include_usage": true},
	}
	for _, word := range words[3:] {
		if settings[word] == nil {
			return r, fmt.Errorf("the row %q has the setting %q; there are penalty, logprobs and schema", text, word)
		}
		maps.Copy(r.fields, settings[word])
	}
	return r, nil
}

// request returns one with a new prompt, which no server can have cached.
func (r row) request(model string, vocabulary int) object {
	request, prompt := maps.Clone(r.fields), make([]int, r.prompt)
	for i := range prompt {
		prompt[i] = rand.IntN(vocabulary)
	}
	request["model"], request["prompt"] = model, prompt
	return request
}
