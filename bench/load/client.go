package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"
)

// maxEventBytes bounds a line of a stream, and a list of models.
const maxEventBytes = 16 << 20

type server struct {
	client          *http.Client
	url, key, model string
	vocabulary      int
}

// times are what clients saw.
type times struct {
	tokens         int // as the server counted them
	first, between []time.Duration
}

func (t *times) add(other times) {
	t.tokens, t.first, t.between = t.tokens+other.tokens, append(t.first, other.first...), append(t.between, other.between...)
}

// send returns the body of a response that has succeeded.
func (s *server) send(ctx context.Context, method, path string, body []byte) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, s.url+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if request.Header.Set("Content-Type", "application/json"); s.key != "" {
		request.Header.Set("Authorization", "Bearer "+s.key)
	}
	response, err := s.client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		reason, _ := io.ReadAll(io.LimitReader(response.Body, 500)) // the status is the error in any case
		return nil, fmt.Errorf("%s: %s: %q", path, response.Status, bytes.TrimSpace(reason))
	}
	return response.Body, nil
}

func (s *server) firstModel(ctx context.Context) (string, error) {
	body, err := s.send(ctx, http.MethodGet, "/models", nil)
	if err != nil {
		return "", err
	}
	defer body.Close()
	var list struct{ Data []struct{ ID string } }
	if err := json.NewDecoder(io.LimitReader(body, maxEventBytes)).Decode(&list); err != nil || len(list.Data) == 0 {
		return "", errors.New("the server lists no model; name one with -model")
	}
	return list.Data[0].ID, nil
}

// load runs a row once. If any client fails, so does the row.
func (s *server) load(ctx context.Context, r row) (all times, wall time.Duration, err error) {
	requests := make([][]byte, r.clients)
	for i := range requests {
		if requests[i], err = json.Marshal(r.request(s.model, s.vocabulary)); err != nil {
			return all, 0, err
		}
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var clients sync.WaitGroup
	each, began := make([]times, r.clients), time.Now()
	for i, request := range requests {
		clients.Go(func() {
			body, err := s.send(ctx, http.MethodPost, "/completions", request)
			if err == nil {
				defer body.Close()
				each[i], err = readStream(body, began)
			}
			if err == nil && each[i].tokens != r.output {
				err = fmt.Errorf("a reply has %d tokens, not %d; the server may not know ignore_eos, or have too short a context", each[i].tokens, r.output)
			}
			if err != nil {
				fail(err)
			}
		})
	}
	clients.Wait()
	wall = time.Since(began)
	for _, t := range each {
		all.add(t)
	}
	return all, wall, context.Cause(ctx)
}

// readStream times the events that have a choice. A server may put several tokens in one, so
// they are counted by its usage, and the times between tokens are really those between events.
func readStream(body io.Reader, began time.Time) (t times, err error) {
	lines, last := bufio.NewScanner(body), began
	for lines.Buffer(nil, maxEventBytes); lines.Scan(); {
		now := time.Now()
		data, isData := bytes.CutPrefix(lines.Bytes(), []byte("data:"))
		if data = bytes.TrimSpace(data); !isData || string(data) == "[DONE]" {
			continue
		}
		var event struct {
			Choices []struct{}
			Usage   struct {
				Tokens int `json:"completion_tokens"`
			}
			Error any
		}
		switch err := json.Unmarshal(data, &event); {
		case err != nil:
			return t, fmt.Errorf("an event is not a completion: %w", err)
		case event.Error != nil:
			return t, fmt.Errorf("the stream ended with the error %.500q", fmt.Sprint(event.Error))
		case len(event.Choices) == 0:
		case t.first == nil:
			t.first, last = append(t.first, now.Sub(last)), now
		default:
			t.between, last = append(t.between, now.Sub(last)), now
		}
		t.tokens = cmp.Or(event.Usage.Tokens, t.tokens)
	}
	if err = lines.Err(); err == nil && t.tokens == 0 {
		err = errors.New("a stream ended without its usage")
	}
	return t, err
}
