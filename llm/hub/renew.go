package hub

import (
	"context"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/heddle/heddle/llm/internal/checkpoint"
)

// renewedSuffix ends the name of a conversion that takes the place of an older one.
// That stays, since an older heddle may share the cache.
const renewedSuffix = ".2.gguf"

// renew converts a model again if its conversion lacks settings that are now carried
// over. Whatever goes wrong, the conversion that is there stays the result.
func (p *plan) renew(ctx context.Context, opts Options, download downloader) {
	if _, err := os.Stat(p.path("config.json")); err != nil || len(p.lacking()) == 0 && p.gather(ctx, p.files, absent) == nil {
		return
	}
	err := p.gatherWeights(ctx, absent)
	if err == nil {
		err = p.convertAgain(ctx, opts, download)
	}
	if keys := p.lacking(); len(keys) > 0 && ctx.Err() == nil {
		opts.Logger.Warn("an older conversion lacks some of the model's settings, and cannot be made again",
			"file", p.result, "lacks", strings.Join(keys, ","), "error", err)
	}
}

func (p *plan) convertAgain(ctx context.Context, opts Options, download downloader) error {
	unlock, err := lock(ctx, p.folder)
	if err != nil {
		return err
	}
	defer unlock()
	p.catchUp(ctx, opts, download)
	p.done() // whoever held the lock may have done it
	keys, old := p.lacking(), p.result
	if len(keys) == 0 {
		return nil
	}
	p.result = p.converted(p.convertTo + renewedSuffix)
	opts.Logger.Warn("an older conversion lacks some of the model's settings, so it is made again",
		"old", old, "new", p.result, "lacks", strings.Join(keys, ","))
	err = p.convert(ctx, opts)
	if !p.done() || err != nil {
		p.result = old
	}
	return err
}

// catchUp fetches the small files that an older heddle did not. A model whose weights
// are cached must open without the network, so it neither waits long nor fails.
func (p *plan) catchUp(ctx context.Context, opts Options, download downloader) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if err := p.gather(ctx, p.files, download); err != nil {
		opts.Logger.Warn("a file of the model's settings is not in the cache, so those are left out for now", "error", err)
	}
}

// lacking returns the keys that a new conversion would have, and the result has not.
func (p *plan) lacking() (keys []string) {
	recommended, err := checkpoint.Recommended(os.DirFS(p.path(".")))
	if err != nil {
		return []string{err.Error()}
	}
	for key := range recommended.All() {
		if _, ok := p.metadata.Lookup(key); !ok {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}
