package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// A client asks the hub about one repository.
type client struct {
	Options
	reference
	theirs   theirCache
	endpoint *url.URL
	patience time.Duration // with a connection that has gone silent
	host     string        // of the latest request, which may have been redirected
	reached  bool          // the hub has answered at least once

	// branch replaces the commit in the URLs of files, for a mirror that needs it.
	branch string
	served string // the commit from which the latest file came, if the hub said
}

func newClient(opts Options, ref reference) (*client, error) {
	endpoint, err := url.Parse(opts.Endpoint)
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "https" && endpoint.Scheme != "http" {
		return nil, errors.New("the hub's endpoint (HF_ENDPOINT) is not an http or https URL")
	}
	c := &client{Options: opts, reference: ref, theirs: findTheirCache(ref.repository), endpoint: endpoint, host: endpoint.Host, patience: time.Minute}
	if patience, err := time.ParseDuration(os.Getenv("HF_HUB_DOWNLOAD_TIMEOUT") + "s"); err == nil && patience > 0 {
		c.patience = patience
	}
	return c, nil
}

// RoundTrip adds the token to each request for the endpoint. The http package's
// own rule would pass it on to subdomains and to other ports.
func (c *client) RoundTrip(request *http.Request) (*http.Response, error) {
	if c.endpoint.Scheme == "https" && request.URL.Scheme != "https" {
		return nil, errors.New("refusing a redirect from https to http")
	}
	if token := strings.TrimSpace(c.Token); token != "" && request.URL.Scheme == c.endpoint.Scheme && request.URL.Host == c.endpoint.Host {
		request = request.Clone(request.Context())
		request.Header.Set("Authorization", "Bearer "+token)
	}
	c.host = request.URL.Host
	response, err := cmp.Or(c.Transport, http.DefaultTransport).RoundTrip(request)
	if err == nil { // the header comes with a redirect, and not from the storage behind it
		c.served = cmp.Or(response.Header.Get("X-Repo-Commit"), c.served)
	}
	return response, err
}

// A passing error may be gone after a wait, which the server may have named.
type passing struct {
	error
	wait time.Duration
}

func (p passing) Unwrap() error { return p.error }

type notFound struct{ error }

// get makes one request, for a range of bytes unless that is empty, and hands a
// successful response to read.
func (c *client) get(ctx context.Context, target *url.URL, byteRange string, read func(*http.Response) error) error {
	return c.do(ctx, http.MethodGet, target, byteRange, read)
}

func (c *client) do(ctx context.Context, method string, target *url.URL, byteRange string, read func(*http.Response) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(c.patience, func() { cancel(fmt.Errorf("no data for %v", c.patience)) })
	defer watchdog.Stop()

	request, err := http.NewRequestWithContext(ctx, method, target.String(), nil)
	if err != nil {
		return err
	}
	request.Header.Set("User-Agent", "heddle")
	request.Header.Set("Accept-Encoding", "identity")
	if byteRange != "" {
		request.Header.Set("Range", byteRange)
	}
	// Errors leave out a password, and where redirects led, since that URL may be signed.
	shown := &url.URL{Scheme: target.Scheme, Host: target.Host, Path: target.Path, RawPath: target.RawPath}
	response, err := (&http.Client{Transport: c}).Do(request)
	if err != nil {
		err = fmt.Errorf("cannot reach %s for %s: %w", c.host, shown, cmp.Or(context.Cause(ctx), errors.Unwrap(err), err))
		if c.reached { // otherwise the machine is probably offline, and waiting would not help
			return passing{error: err}
		}
		return err
	}
	defer response.Body.Close()
	c.reached = true
	if err := checkStatus(response); err != nil {
		return fmt.Errorf("%s: %w", shown, err)
	}
	response.Body = watched{response.Body, ctx, func() { watchdog.Reset(c.patience) }}
	return read(response)
}

// watched is a body that reports each sign of life, and whose errors are passing.
type watched struct {
	io.ReadCloser
	ctx   context.Context
	alive func()
}

func (w watched) Read(p []byte) (int, error) {
	n, err := w.ReadCloser.Read(p)
	w.alive()
	if err != nil && err != io.EOF {
		err = passing{error: fmt.Errorf("the connection broke: %w", cmp.Or(context.Cause(w.ctx), err))}
	}
	return n, err
}

var rateLimitReset = regexp.MustCompile(`\br=0\s*;\s*t=(\d+)`)

func checkStatus(response *http.Response) error {
	status, header := response.StatusCode, response.Header
	if status == http.StatusOK || status == http.StatusPartialContent {
		return nil
	}
	answer := fmt.Sprintf("the hub answered %d %s", status, http.StatusText(status))
	if message := header.Get("X-Error-Message"); message != "" {
		answer += fmt.Sprintf(", %.300q", message)
	}
	switch code := header.Get("X-Error-Code"); {
	case code == "GatedRepo":
		return fmt.Errorf("the repository is gated: accept its terms on its page, and set HF_TOKEN (%s)", answer)
	case header.Get("X-Error-Message") == "Invalid credentials in Authorization header":
		return fmt.Errorf("the token (HF_TOKEN, or the saved login) is wrong or has expired (%s)", answer)
	case code == "RepoNotFound" || status == http.StatusUnauthorized:
		return fmt.Errorf("no such repository, or it needs a valid HF_TOKEN (%s)", answer)
	case status == http.StatusNotFound:
		return notFound{errors.New(answer)}
	case status == http.StatusTooManyRequests || status == http.StatusRequestTimeout || status >= 500:
		wait := header.Get("Retry-After")
		if match := rateLimitReset.FindStringSubmatch(header.Get("RateLimit")); match != nil && status == http.StatusTooManyRequests {
			wait = match[1]
		}
		seconds, _ := strconv.ParseUint(wait, 10, 16) // 0 for a date, and at most 65535
		return passing{errors.New(answer), time.Duration(seconds) * time.Second}
	}
	return errors.New(answer)
}

const (
	maxRetries  = 5
	longestWait = 5 * time.Minute // the length of the hub's rate-limit windows
)

// firstWait doubles with each failure in a row. It is added to a wait that the
// server names, which is rounded down to seconds.
var firstWait = time.Second

// retry repeats try after passing errors. A try that advances starts the count again.
func retry(ctx context.Context, try func() (advanced bool, err error)) error {
	for failures := 0; ; failures++ {
		advanced, err := try()
		if advanced {
			failures = 0
		}
		p, isPassing := errors.AsType[passing](err)
		if !isPassing || failures == maxRetries {
			return err
		}
		if p.wait > longestWait {
			return fmt.Errorf("%w; try again in %v", err, p.wait)
		}
		if err := sleep(ctx, p.wait+firstWait<<failures); err != nil {
			return err
		}
	}
}
