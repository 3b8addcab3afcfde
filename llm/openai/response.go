package openai

import (
	"encoding/json"
	"net/http"
	"slices"
	"time"
)

// A response is one JSON body, or a stream of server-sent events.
type response struct {
	http.ResponseWriter
	timeout   time.Duration
	streaming bool
	broken    bool // the client is gone, or too slow
}

func (r *response) json(status int, v any) error {
	body, err := json.Marshal(v)
	if err != nil {
		return err
	}
	r.Header().Set("Content-Type", "application/json")
	r.WriteHeader(status)
	return r.write(append(body, '\n'))
}

// event sends v. The header waits for the first event, so that a request which
// is refused before then gets a status of its own.
func (r *response) event(v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	if !r.streaming {
		r.streaming = true
		r.Header().Set("Content-Type", "text/event-stream")
		r.Header().Set("Cache-Control", "no-cache")
		r.Header().Set("X-Accel-Buffering", "no") // or nginx holds events back
	}
	return r.write(slices.Concat([]byte("data: "), data, []byte("\n\n")))
}

func (r *response) done() error { return r.write([]byte("data: [DONE]\n\n")) }

// write gives the client a limited time to take data. The controller's errors
// are dropped: middleware may hide its methods, and a failed flush fails the next write.
func (r *response) write(data []byte) error {
	c := http.NewResponseController(r.ResponseWriter)
	_ = c.SetWriteDeadline(time.Now().Add(r.timeout))
	_, err := r.Write(data)
	if r.broken = err != nil; r.streaming {
		_ = c.Flush()
		_ = c.SetWriteDeadline(time.Time{})
	}
	return err
}

// fail sends an error: as the body, or as the last event if the stream has begun.
func (r *response) fail(e *apiError) {
	if r.streaming {
		_ = r.event(e.body())
		return
	}
	if e.status == http.StatusTooManyRequests {
		r.Header().Set("Retry-After", "1")
	}
	_ = r.json(e.status, e.body())
}
