package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Options control a download. The zero value, or nil, follows the environment.
type Options struct {
	// Cache is the folder for downloads. The default is $HEDDLE_CACHE, or else
	// "heddle" in [os.UserCacheDir].
	Cache string

	// Endpoint is the hub's URL. The default is $HF_ENDPOINT, or else https://huggingface.co.
	Endpoint string

	// Token is sent to the endpoint, and never to a host that it redirects to.
	// If Endpoint is empty too, the default is $HF_TOKEN.
	Token string

	// Offline forbids the network, as does HF_HUB_OFFLINE=1.
	Offline bool

	// Transport makes the requests. The default is [http.DefaultTransport].
	Transport http.RoundTripper

	// Progress, if not nil, is told how many bytes of a task, such as
	// "downloading model.gguf", are done. It is called by one goroutine at a time.
	Progress func(task string, done, total int64)
}

// Fetch returns the path of a model's GGUF file, which it downloads or converts
// unless it is in the cache. Without a QUANT it takes a repository's Q4_K_M file
// or the nearest to that, or converts its safetensors to Q8_0.
func Fetch(ctx context.Context, name string, options *Options) (path string, err error) {
	return fetch(ctx, name, options, planRunnable)
}

// FetchSource is like [Fetch], but returns what is best to convert from: the
// folder of a repository's safetensors, or else its most precise GGUF file.
func FetchSource(ctx context.Context, name string, options *Options) (path string, err error) {
	return fetch(ctx, name, options, planSource)
}

func (o *Options) withDefaults() (Options, error) {
	opts := *cmp.Or(o, new(Options))
	if opts.Endpoint == "" {
		opts.Endpoint = cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co")
		opts.Token = cmp.Or(opts.Token, os.Getenv("HF_TOKEN"))
	}
	opts.Offline = opts.Offline || slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(os.Getenv("HF_HUB_OFFLINE")))
	if opts.Progress == nil {
		opts.Progress = func(string, int64, int64) {}
	}
	if opts.Cache = cmp.Or(opts.Cache, os.Getenv("HEDDLE_CACHE")); opts.Cache == "" {
		folder, err := os.UserCacheDir()
		if err != nil {
			return opts, fmt.Errorf("no folder for downloads (set HEDDLE_CACHE): %w", err)
		}
		opts.Cache = filepath.Join(folder, "heddle")
	}
	return opts, nil
}

func fetch(ctx context.Context, name string, options *Options, makePlan planner) (string, error) {
	ref, ok := parseName(name)
	if !ok {
		return "", fmt.Errorf("%q is not a model's name, which is owner/name[:QUANT]", name)
	}
	opts, err := options.withDefaults()
	if err != nil {
		return "", err
	}
	path, err := fetchModel(ctx, ref, opts, makePlan)
	if err != nil {
		return "", fmt.Errorf("%s: %w", ref.repository, err)
	}
	return path, nil
}

func fetchModel(ctx context.Context, ref reference, opts Options, makePlan planner) (string, error) {
	// The hub ignores case in names, and so do some file systems.
	folder := filepath.Join(opts.Cache, "models", filepath.FromSlash(strings.ToLower(ref.repository)))
	var cached []*plan
	earlier := readSnapshots(folder)
	for _, s := range earlier {
		if p, err := makePlan(s, ref.quant); err == nil {
			cached = append(cached, p)
		}
	}
	if i := slices.IndexFunc(cached, (*plan).done); i >= 0 {
		return cached[i].result, nil
	}
	if i := slices.IndexFunc(cached, (*plan).downloaded); i >= 0 {
		return cached[i].complete(ctx, opts, func(file) error { return fs.ErrNotExist })
	}
	if opts.Offline {
		return "", errors.New("the model is not in the cache, and downloads are off (HF_HUB_OFFLINE)")
	}

	c, err := newClient(opts, ref.repository)
	if err != nil {
		return "", err
	}
	s, err := c.list(ctx, folder)
	if err != nil {
		return "", err
	}
	p, err := makePlan(s, ref.quant)
	if err != nil {
		return "", err
	}
	return p.complete(ctx, opts, func(f file) error { return c.download(ctx, s, f, earlier) })
}
