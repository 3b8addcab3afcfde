package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/heddle/heddle/llm"
)

// Options control a download. The zero value, or nil, follows the environment.
type Options struct {
	// Cache is the folder for downloads. The default is $HEDDLE_CACHE, or else
	// "heddle" in [os.UserCacheDir].
	Cache string

	// Endpoint is the hub's URL. The default is $HF_ENDPOINT, or else https://huggingface.co.
	Endpoint string

	// Token is sent to the endpoint, and never to a host that it redirects to.
	// If Endpoint is empty too, the default is $HF_TOKEN, or else the login that
	// Hugging Face's tools have saved.
	Token string

	// Offline forbids the network, as does HF_HUB_OFFLINE=1.
	Offline bool

	// Update asks the hub what the revision names now, even if the cache has a model for it.
	Update bool

	// Unchecked downloads a GGUF file even if its header shows that it cannot run.
	Unchecked bool

	// TextOnly leaves out the projector of a model that sees images. It is otherwise
	// fetched with the model, or with Update if the model is cached without it.
	TextOnly bool

	// Transport makes the requests. The default is [http.DefaultTransport].
	Transport http.RoundTripper

	// Progress, if not nil, is told how many bytes of a task, such as
	// "downloading model.gguf", are done. It is called by one goroutine at a time.
	Progress func(task string, done, total int64)

	// Logger hears of a model that may lack some of its settings. Without one, nothing is logged.
	Logger *slog.Logger
}

// Open loads a model by its name, with [Fetch] and [llm.Open]. Wherever [IsName] is false it takes
// a path too: of a GGUF file, or of a checkpoint's folder for [Convert]. Either of the options may be nil.
func Open(ctx context.Context, name string, model *llm.Options, options *Options) (*llm.Model, error) {
	find := Fetch
	if IsFolder(name) {
		find = Convert
	} else if !IsName(name) {
		return llm.Open(ctx, name, model)
	}
	opts := *cmp.Or(options, new(Options))
	opts.Logger = cmp.Or(opts.Logger, cmp.Or(model, new(llm.Options)).Logger)
	opts.TextOnly = opts.TextOnly || model != nil && model.TextOnly
	path, err := find(ctx, name, &opts)
	if err != nil {
		return nil, err
	}
	return llm.Open(ctx, path, model)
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
	opts := *cmp.Or(options, new(Options))
	opts.Unchecked = true
	return fetch(ctx, name, &opts, planSource)
}

func (o *Options) withDefaults() (Options, error) {
	opts := *cmp.Or(o, new(Options))
	if opts.Endpoint == "" {
		opts.Endpoint = cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co")
		if opts.Token = cmp.Or(opts.Token, os.Getenv("HF_TOKEN")); opts.Token == "" {
			opts.Token = savedToken()
		}
	}
	opts.Offline = opts.Offline || isOn("HF_HUB_OFFLINE")
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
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

// folder returns where a repository is kept. The hub ignores case in names, and so do some file systems.
func (o *Options) folder(repository string) string {
	return filepath.Join(o.Cache, "models", filepath.FromSlash(strings.ToLower(repository)))
}

func prepare(name string, options *Options) (ref reference, opts Options, err error) {
	ref, ok := parseName(name)
	if !ok {
		return ref, opts, fmt.Errorf("%q is not a model's name, which is owner/name[@REVISION][:QUANT]", name)
	}
	opts, err = options.withDefaults()
	return ref, opts, err
}

func fetch(ctx context.Context, name string, options *Options, makePlan planner) (string, error) {
	ref, opts, err := prepare(name, options)
	if err != nil {
		return "", err
	}
	c, err := newClient(opts, ref)
	if err != nil {
		return "", err
	}
	path, err := c.fetch(ctx, makePlan)
	if err != nil {
		return "", fmt.Errorf("%s: %w", ref.repository, err)
	}
	return path, nil
}

var errOffline = errors.New("it is not in the cache, and downloads are off (HF_HUB_OFFLINE)")

// fetch tries the cache, the hub, and then Hugging Face's own cache.
func (c *client) fetch(ctx context.Context, makePlan planner) (string, error) {
	earlier := readSnapshots(c.folder(c.repository))
	if p := c.cached(earlier, makePlan, false); p != nil && (!c.Update || c.Offline) {
		return c.follow(ctx, p, earlier)
	}
	from := func(s *snapshot, err error) (string, error) {
		if err != nil {
			return "", err
		}
		p, err := makePlan(s, c.quant)
		if err == nil && !p.checkpoint && !c.Unchecked {
			err = c.checkHeader(ctx, p)
		}
		if err == nil && !p.checkpoint && !c.TextOnly {
			err = c.planProjector(ctx, p)
		}
		if err != nil {
			return "", err
		}
		if !p.checkpoint && !c.Unchecked {
			c.planMTP(ctx, p)
		}
		return c.follow(ctx, p, earlier)
	}

	path, err := "", errOffline
	if !c.Offline {
		recorded, errList := c.list(ctx)
		path, err = from(recorded, errList)
		if _, ok := errors.AsType[notFound](err); ok && recorded != nil {
			if served, errServed := c.listServed(ctx); errServed == nil {
				if served.Commit != recorded.Commit {
					recorded.discardIfEmpty()
				}
				return from(served, nil)
			}
		}
	}
	if err == nil || c.reached || ctx.Err() != nil || c.Update && !c.Offline {
		return path, err
	}
	c.Offline = true
	if p := c.cached(earlier, makePlan, true); p != nil {
		return c.follow(ctx, p, earlier)
	}
	if s, ok := c.theirs.list(c.reference, c.folder(c.repository)); ok {
		if _, errPlan := makePlan(s, c.quant); errPlan == nil {
			c.Logger.Warn("the hub cannot be asked, so only the files in Hugging Face's cache are known", "folder", string(c.theirs))
			return from(s, nil)
		}
	}
	return "", err
}

// cached returns a plan that needs no weights from the network, or nil.
func (c *client) cached(snapshots []*snapshot, makePlan planner, partial bool) *plan {
	var plans []*plan
	for _, s := range snapshots {
		if p, err := makePlan(s, c.quant); err == nil && s.has(c.revision) && s.Partial == partial {
			plans = append(plans, p)
		}
	}
	for _, ready := range []func(*plan) bool{(*plan).done, (*plan).downloaded} {
		if i := slices.IndexFunc(plans, ready); i >= 0 {
			return plans[i]
		}
	}
	return nil
}

func (c *client) follow(ctx context.Context, p *plan, earlier []*snapshot) (string, error) {
	return p.finish(ctx, c.Options, func(ctx context.Context, f file) error { return c.download(ctx, p.snapshot, f, earlier) })
}
