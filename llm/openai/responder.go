package openai

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"maps"
	"time"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/service"
)

// A responder builds a response from the blocks of a reply, and sends the events of a stream as it does.
type responder struct {
	x        *service.Exchange
	tools    toolbox
	response object
	output   []object

	events, reasoningTokens int
	// These are of the item that is open.
	kind itemKind
	id   string
}

// An itemKind has the names that differ between the kinds of output item.
type itemKind struct {
	item, idPrefix string
	event          string // what the names of the events about its text begin with
	field          string // that holds the text
	part           string // the type of its only content part, if it has one
}

var (
	reasoningItem = itemKind{"reasoning", "rs_", "response.reasoning_text", "text", "reasoning_text"}
	messageItem   = itemKind{"message", "msg_", "response.output_text", "text", "output_text"}
	functionItem  = itemKind{"function_call", "fc_", "response.function_call_arguments", "arguments", ""}
	customItem    = itemKind{"custom_tool_call", "ctc_", "response.custom_tool_call_input", "input", ""}
)

func newResponder(x *service.Exchange, r *responsesRequest, g *service.Generation) *responder {
	return &responder{x: x, tools: r.tools, response: object{
		"id": "resp_" + rand.Text(), "object": "response", "created_at": time.Now().Unix(), "model": x.Report.Model,
		"status": "in_progress", "error": nil, "incomplete_details": nil, "output": []object{}, "usage": nil,
		"instructions": service.OrNull(r.Instructions), "max_output_tokens": r.MaxOutputTokens, "metadata": r.Metadata,
		"temperature": g.Temperature, "top_p": g.TopP, "truncation": cmp.Or(r.Truncation, "disabled"),
		"tools": r.Tools.or([]object{}), "tool_choice": r.ToolChoice.or("auto"), "parallel_tool_calls": !g.OneCall,
		"text": r.Text.or(object{"format": object{"type": "text"}}), "reasoning": r.Reasoning.or(nil),
		"store": false, "background": false, "previous_response_id": nil,
	}}
}

func (r *responder) write(pieces service.Stream) error {
	if r.x.Streaming() {
		r.x.Failed = r.failed
		r.x.KeepAlive = func() error { return r.x.Event(r.state("in_progress")) } // to Codex, a comment is silence
	}
	if err := cmp.Or(r.x.Event(r.state("created")), r.x.Event(r.state("in_progress"))); err != nil {
		return err
	}
	last, err := service.WriteBlocks(pieces, r)
	if err != nil {
		return err
	}
	status, u := "completed", last.Usage
	if last.Finish == llm.FinishLength {
		status, r.response["incomplete_details"] = "incomplete", object{"reason": "max_output_tokens"}
	}
	r.response["status"], r.response["usage"] = status, object{
		"input_tokens": u.Prompt, "input_tokens_details": object{"cached_tokens": u.Reused, "cache_write_tokens": 0},
		"output_tokens": u.Generated, "output_tokens_details": object{"reasoning_tokens": r.reasoningTokens},
		"total_tokens": u.Prompt + u.Generated,
	}
	if event := r.state(status); r.x.Streaming() {
		return r.x.Event(event)
	}
	return r.x.JSON(r.response)
}

func (r *responder) failed(e *service.Error) object {
	r.response["status"], r.response["error"] = "failed", object{"code": "server_error", "message": e.Message}
	return r.state("failed")
}

func (r *responder) event(name string, fields object) object {
	fields["type"], fields["sequence_number"] = name, r.events
	r.events++
	return fields
}

// state returns an event that has the whole response.
func (r *responder) state(name string) object {
	r.response["output"] = r.output
	return r.event("response."+name, object{"response": r.response})
}

// about sends an event about the text of the open item.
func (r *responder) about(b *service.Block, name string, fields object) error {
	if fields["item_id"], fields["output_index"] = r.id, b.Index; r.kind.part != "" {
		fields["content_index"] = 0
	}
	if r.kind == messageItem && fields["part"] == nil {
		fields["logprobs"] = []object{}
	}
	return r.x.Event(r.event(name, fields))
}

func (r *responder) part(text string) object {
	part := object{"type": r.kind.part, "text": text}
	if r.kind == messageItem {
		part["annotations"], part["logprobs"] = []object{}, []object{}
	}
	return part
}

func (r *responder) item(b *service.Block, status, text string) object {
	item := object{"type": r.kind.item, "id": r.id, "status": status}
	var parts []object
	if text != "" {
		parts = []object{r.part(text)}
	}
	switch tool := r.tools[b.Name]; r.kind {
	case reasoningItem:
		item["content"], item["summary"] = parts, []object{}
	case messageItem:
		item["content"], item["role"] = parts, llm.RoleAssistant
	default:
		maps.Copy(item, object{"call_id": b.ID, "name": cmp.Or(tool.name, b.Name), r.kind.field: text})
		if tool.namespace != "" {
			item["namespace"] = tool.namespace
		}
	}
	return item
}

// Begin implements [service.BlockWriter].
func (r *responder) Begin(b *service.Block) error {
	r.kind = [...]itemKind{service.Reasoning: reasoningItem, service.Text: messageItem, service.Call: functionItem}[b.Kind]
	if b.Kind == service.Call && r.tools[b.Name].custom {
		r.kind = customItem
	}
	r.id = r.kind.idPrefix + rand.Text()
	err := r.x.Event(r.event("response.output_item.added", object{"output_index": b.Index, "item": r.item(b, "in_progress", "")}))
	if err != nil || r.kind.part == "" {
		return err
	}
	return r.about(b, "response.content_part.added", object{"part": r.part("")})
}

// Add implements [service.BlockWriter].
func (r *responder) Add(b *service.Block, text string) error {
	if r.kind == customItem { // its input is known once the JSON around it ends
		return nil
	}
	return r.about(b, r.kind.event+".delta", object{"delta": text})
}

// End implements [service.BlockWriter].
func (r *responder) End(b *service.Block) (err error) {
	text, status := b.Text.String(), "incomplete"
	if b.Whole {
		status = "completed"
	}
	switch r.kind {
	case reasoningItem:
		r.reasoningTokens += b.Tokens
	case customItem:
		var arguments customArguments
		if json.Unmarshal([]byte(text), &arguments) == nil && arguments.Input != "" {
			text = arguments.Input
		}
		err = r.about(b, r.kind.event+".delta", object{"delta": text})
	}
	done := object{r.kind.field: text}
	if r.kind == functionItem {
		done["name"] = cmp.Or(r.tools[b.Name].name, b.Name)
	}
	if err = cmp.Or(err, r.about(b, r.kind.event+".done", done)); r.kind.part != "" {
		err = cmp.Or(err, r.about(b, "response.content_part.done", object{"part": r.part(text)}))
	}
	r.output = append(r.output, r.item(b, status, text))
	return cmp.Or(err, r.x.Event(r.event("response.output_item.done", object{"output_index": b.Index, "item": r.output[b.Index]})))
}
