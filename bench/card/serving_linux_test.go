package card

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heddle/heddle/bench"
)

var heddle = flag.String("heddle", "", "the `binary` whose server is measured")

// TestServing sets the rate of clients that sample through "heddle serve" against
// bench's, and then times their tokens while a long prompt arrives among them.
func TestServing(t *testing.T) {
	const clients, longPrompt, leastShare = 32, 4096, 0.85
	c := begin(t)
	if *heddle == "" {
		t.Skip("-heddle does not name a binary")
	}
	work := streamWork
	work.Streams = clients
	direct := c.rate(c.openFor(work), work)
	url := c.serve("--parallel", strconv.Itoa(clients+1), "-c", strconv.Itoa(2*longPrompt))

	// As in bench, the first run warms up and leaves the prompts in the cache.
	prompts := randomPrompts(clients, work.Depth+1)
	served, err := bench.Repeat(t.Context(), 3, func(ctx context.Context) (float64, error) {
		replies, err := completeAll(ctx, url, prompts, work.Decode+1, nil)
		if err != nil {
			return 0, err
		}
		var arrivals []time.Time
		for _, r := range replies {
			arrivals = append(arrivals, r.pieces...)
		}
		span := slices.MaxFunc(arrivals, time.Time.Compare).Sub(slices.MinFunc(arrivals, time.Time.Compare))
		return float64(clients*work.Decode) / span.Seconds(), nil
	})
	c.must(err)
	c.note("%.0f tokens a second, %s of bench's %.0f", served, percent(served/direct), direct)
	if served < leastShare*direct {
		t.Errorf("the clients get less than %s of bench's rate", percent(leastShare))
	}

	var long reply
	var longErr error
	replies, err := completeAll(t.Context(), url, randomPrompts(clients, work.Depth+1), work.Decode+1, func() {
		long, longErr = complete(t.Context(), url, randomPrompts(1, longPrompt)[0], 1, func() {})
	})
	c.must(err, longErr)
	var firsts, gaps []time.Duration
	for _, r := range replies {
		firsts = append(firsts, r.pieces[0].Sub(r.sent))
		for i, arrival := range r.pieces[1:] {
			gaps = append(gaps, arrival.Sub(r.pieces[i]))
		}
	}
	c.note("with new prompts: first token %s, between tokens %s", spread(firsts), spread(gaps))
	c.note("the long prompt's first token %v", long.pieces[0].Sub(long.sent).Round(time.Millisecond))
}

const servedName = "model"

// serve starts the server on a free port of loopback, and returns its address.
func (c *check) serve(flags ...string) string {
	args := []string{"serve", "--device", "cuda", "-m", "synthetic:" + modelName("llama-8b"), "--port", "0", "--alias", servedName}
	server := exec.CommandContext(c.Context(), *heddle, append(args, flags...)...)
	log, err := server.StderrPipe()
	c.must(err)
	c.must(server.Start())
	c.Cleanup(func() { server.Wait() })
	var said []string
	for lines := bufio.NewScanner(log); lines.Scan(); said = append(said, lines.Text()) {
		if _, address, ok := strings.Cut(lines.Text(), " at http://"); ok {
			go io.Copy(io.Discard, log)
			return "http://" + address
		}
	}
	c.Fatalf("the server ended: %q", said)
	return ""
}

func randomPrompts(count, length int) [][]int {
	const leastVocabulary = 1024
	prompts := make([][]int, count)
	for i := range count * length {
		prompts[i/length] = append(prompts[i/length], rand.IntN(leastVocabulary))
	}
	return prompts
}

// A reply is when a request left, and when the pieces of its answer came.
type reply struct {
	sent   time.Time
	pieces []time.Time
}

// completeAll sends the prompts at once, and calls meanwhile when all are being answered.
func completeAll(ctx context.Context, url string, prompts [][]int, tokens int, meanwhile func()) ([]reply, error) {
	replies, errs := make([]reply, len(prompts)), make([]error, len(prompts))
	var waiting, running sync.WaitGroup
	waiting.Add(len(prompts))
	for i, prompt := range prompts {
		running.Go(func() {
			begun := sync.OnceFunc(waiting.Done)
			defer begun()
			replies[i], errs[i] = complete(ctx, url, prompt, tokens, begun)
		})
	}
	if waiting.Wait(); meanwhile != nil {
		meanwhile()
	}
	running.Wait()
	return replies, errors.Join(errs...)
}

// complete streams one completion, and calls arrived for each piece.
func complete(ctx context.Context, url string, prompt []int, tokens int, arrived func()) (r reply, err error) {
	body, err := json.Marshal(map[string]any{
		"model": servedName, "prompt": prompt, "max_tokens": tokens,
		"temperature": 0.8, "top_p": 0.95, "ignore_eos": true, "stream": true,
	})
	if err != nil {
		return r, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url+"/completions", bytes.NewReader(body))
	if err != nil {
		return r, err
	}
	request.Header.Set("Content-Type", "application/json")
	r.sent = time.Now()
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return r, err
	}
	defer response.Body.Close()
	var last string
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		if lines.Text() == "data: [DONE]" {
			return r, nil
		}
		if strings.HasPrefix(lines.Text(), "data:") {
			r.pieces = append(r.pieces, time.Now())
			arrived()
		}
		last = cmp.Or(lines.Text(), last)
	}
	return r, fmt.Errorf("the answer ended early (%s): %s", response.Status, last)
}

func spread(durations []time.Duration) string {
	slices.Sort(durations)
	at := func(share float64) time.Duration {
		return durations[int(share*float64(len(durations)))].Round(100 * time.Microsecond)
	}
	return fmt.Sprintf("%v (99th percentile %v)", at(0.5), at(0.99))
}
