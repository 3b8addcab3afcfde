package service

import (
	"bufio"
	"cmp"
	"net/http"
	"time"
)

// A response is one JSON body, or a stream of server-sent events.
//
// The errors of its http.ResponseController are dropped: middleware may hide
// the methods, and a failed flush fails the next write.
type response struct {
	writer  http.ResponseWriter
	timeout time.Duration
	buffer  *bufio.Writer

	status    int
	sent      time.Time // of the latest event
	begun     bool      // the header has gone
	streaming bool
	broken    bool // the client is gone, or too slow
}

// A sink is a response as its buffer sees it. The header waits for the first bytes,
// so that a value which cannot be encoded can still get a status of its own.
type sink struct{ *response }

func (s sink) Write(data []byte) (int, error) {
	if !s.begun {
		s.begun = true
		s.writer.WriteHeader(cmp.Or(s.status, http.StatusOK))
	}
	n, err := s.writer.Write(data)
	s.broken = err != nil
	return n, err
}

// send gives the client a limited time to take v, unless that is nil, between two texts.
func (r *response) send(before string, v any, after string) error {
	if r.buffer == nil {
		r.buffer = bufio.NewWriter(nil)
	}
	r.buffer.Reset(sink{r})
	c := http.NewResponseController(r.writer)
	_ = c.SetWriteDeadline(time.Now().Add(r.timeout))
	if _, _ = r.buffer.WriteString(before); v != nil {
		if err := encode(r.buffer, v); err != nil {
			return err
		}
	}
	_, _ = r.buffer.WriteString(after)
	err := r.buffer.Flush()
	if r.streaming {
		_ = c.Flush()
		_ = c.SetWriteDeadline(time.Time{})
		r.sent = time.Now()
	}
	return err
}

// JSON sends the whole answer.
func (r *response) JSON(body Object) error {
	r.writer.Header().Set("Content-Type", "application/json")
	return r.send("", body, "\n")
}

// beginStream sends the header at once.
func (r *response) beginStream() {
	r.writer.Header().Set("Content-Type", "text/event-stream")
	r.writer.Header().Set("Cache-Control", "no-cache")
	r.writer.Header().Set("X-Accel-Buffering", "no") // or nginx holds events back
	r.writer.WriteHeader(http.StatusOK)
	r.begun, r.streaming = true, true
	_ = r.send("", nil, "")
}

// Streaming reports whether the header of a stream has gone.
func (r *response) Streaming() bool { return r.streaming }

// Event sends an event, which is named by its member "type" if it has one. It does
// nothing unless the request asked for a stream.
func (r *response) Event(data Object) error {
	if !r.streaming {
		return nil
	}
	if name, ok := data["type"].(string); ok {
		return r.send("event: "+name+"\ndata: ", data, "\n\n")
	}
	return r.send("data: ", data, "\n\n")
}

func (r *response) comment() error { return r.send(": keep-alive", nil, "\n\n") }

// Done ends a stream as OpenAI's chat completions do.
func (r *response) Done() error { return r.send("data: [DONE]", nil, "\n\n") }

// sendError sends the body, or the last event if the stream has begun.
func (r *response) sendError(status int, body Object) {
	switch {
	case r.broken:
	case r.begun:
		_ = r.Event(body)
	default:
		if r.status = status; status == http.StatusTooManyRequests {
			r.writer.Header().Set("Retry-After", "1")
		}
		_ = r.JSON(body)
	}
}
