package anthropic

import (
	"cmp"
	"crypto/rand"
	"encoding/json"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/service"
)

func answer(x *service.Exchange) error {
	var r request
	g, err := r.read(x)
	if err != nil {
		return err
	}
	if g.MaxTokens = service.ValueOr(r.MaxTokens, -1); g.MaxTokens < 0 {
		return service.Invalid("max_tokens", "it is required, and cannot be negative")
	}
	g.PromptOnly = g.MaxTokens == 0 // which fills the cache
	pieces, err := x.Generate(g)
	if err != nil {
		return err
	}
	x.KeepAlive = func() error { return x.Event(object{"type": "ping"}) }
	w := &writer{x: x, id: "msg_" + rand.Text(), omitThinking: r.Thinking.Display == "omitted"}
	last, err := service.WriteBlocks(w.announce(pieces), w)
	if err != nil {
		return err
	}
	reason := "end_turn"
	switch {
	case last.Finish == llm.FinishLength && last.Usage.Generated < g.MaxTokens:
		reason = "model_context_window_exceeded"
	case last.Finish == llm.FinishLength:
		reason = "max_tokens"
	case last.Finish == llm.FinishToolCalls:
		reason, last.Stop = "tool_use", ""
	case last.Stop != "":
		reason = "stop_sequence"
	}
	if !g.Stream {
		return x.JSON(w.message(last.Usage, reason, last.Stop))
	}
	delta := object{"stop_reason": reason, "stop_sequence": service.OrNull(last.Stop)}
	return cmp.Or(x.Event(object{"type": "message_delta", "delta": delta, "usage": usage(last.Usage)}), x.Event(object{"type": "message_stop"}))
}

// usage counts a reused token as read from the cache, and so not as input.
func usage(u llm.Usage) object {
	return object{"input_tokens": u.Prompt - u.Reused, "cache_read_input_tokens": u.Reused, "cache_creation_input_tokens": 0, "output_tokens": u.Generated}
}

// A writer builds a message from the blocks of a reply, and sends the events of a stream as it does.
type writer struct {
	x            *service.Exchange
	id           string
	omitThinking bool
	content      []object
}

func (w *writer) message(u llm.Usage, reason, stop string) object {
	return object{
		"type": "message", "id": w.id, "model": w.x.Report.Model, "role": llm.RoleAssistant, "content": w.content,
		"stop_reason": service.OrNull(reason), "stop_sequence": service.OrNull(stop), "usage": usage(u),
	}
}

// announce starts the message at its first piece, which tells how much of the prompt was reused.
func (w *writer) announce(pieces service.Stream) service.Stream {
	return func(yield func(llm.Piece, error) bool) {
		started := false
		for p, err := range pieces {
			if err == nil && !started {
				started, err = true, w.x.Event(object{"type": "message_start", "message": w.message(p.Usage, "", "")})
			}
			if !yield(p, err) {
				return
			}
		}
	}
}

func blockObject(b *service.Block, text, signature string) object {
	switch b.Kind {
	case service.Reasoning:
		return object{"type": "thinking", "thinking": text, "signature": signature}
	case service.Call:
		return object{"type": "tool_use", "id": b.ID, "name": b.Name, "input": json.RawMessage(cmp.Or(text, "{}"))}
	}
	return object{"type": "text", "text": text}
}

func (w *writer) delta(b *service.Block, kind, field, text string) error {
	return w.x.Event(object{"type": "content_block_delta", "index": b.Index, "delta": object{"type": kind + "_delta", field: text}})
}

// Begin implements [service.BlockWriter].
func (w *writer) Begin(b *service.Block) error {
	return w.x.Event(object{"type": "content_block_start", "index": b.Index, "content_block": blockObject(b, "", "")})
}

// Add implements [service.BlockWriter].
func (w *writer) Add(b *service.Block, text string) error {
	switch {
	case b.Kind == service.Text:
		return w.delta(b, "text", "text", text)
	case b.Kind == service.Call:
		return w.delta(b, "input_json", "partial_json", text)
	case w.omitThinking:
		return nil
	}
	return w.delta(b, "thinking", "thinking", text)
}

// End implements [service.BlockWriter].
func (w *writer) End(b *service.Block) (err error) {
	text, signature := b.Text.String(), seal("")
	if b.Kind == service.Reasoning {
		if w.omitThinking {
			text, signature = "", seal(text)
		}
		err = w.delta(b, "signature", "signature", signature)
	}
	if b.Whole || b.Kind != service.Call { // the input of a call that was cut short is no object
		w.content = append(w.content, blockObject(b, text, signature))
	}
	return cmp.Or(err, w.x.Event(object{"type": "content_block_stop", "index": b.Index}))
}
