package llm

import (
	"cmp"
	"fmt"
	"log/slog"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/llm/internal/engine"
	"github.com/heddle/heddle/llm/internal/kv"
	"github.com/heddle/heddle/llm/internal/model"
)

// Options say where a model runs and how much it reserves. Each size that is left
// at 0 gets a default, which shrinks if memory is short.
type Options struct {
	// Devices are those that the model may use, and the caller closes them after it.
	// Without any, all models share one CPU device.
	Devices []backend.Device
	Split   Split

	// Context is the most tokens in a prompt and its reply. The default is what the
	// model was trained for, up to 8,192, or an embedding model's max_seq_length.
	Context int

	// Parallel is the most sequences that share a step: a choice or a text is one. The
	// default is 8 on the CPU, 32 on a GPU and 64 for an encoder.
	Parallel int

	// Queue is how many calls beyond Parallel are admitted before others fail with
	// [ErrBusy]. The default is 256, and a negative number allows none.
	Queue int

	// Cache is the number of tokens that all requests together can keep, and at
	// least Context. The default is Context, or up to 1,024 for each of Parallel if
	// that is more. When it is full, requests wait or are computed again.
	Cache int

	// Batch is the most tokens in a step. The default is 512 on the CPU, 2,048 on a
	// GPU and 4,096 on a pipeline of GPUs. An encoder's is never less than its Context.
	Batch int

	// AllLogits reserves logits for every token of a batch, rather than for each of
	// Parallel. It makes [Model.Logits] and [Model.Score] faster.
	AllLogits bool

	// ChatTemplate replaces the Jinja template in the file.
	ChatTemplate string

	// Logger hears of defaults that were reduced, layers that went to the CPU, and a
	// Context beyond the model's training. Without one, nothing is logged.
	Logger *slog.Logger
}

const (
	defaultContext   = 8192
	defaultQueue     = 256
	cachePerSequence = 1024

	// A default is not shrunk below these: a refusal serves the user better.
	leastContext, leastBatch, leastParallel = 512, 64, 2

	// A larger batch than this gains too little to be worth any of the context.
	ampleBatch = 1024

	// maxSize keeps positions and products of sizes far from overflow.
	maxSize = 1 << 24
)

// A temperament holds the defaults that suit a kind of device.
type temperament struct {
	parallel, batch int
	// chunk is enough prompt tokens to keep the matrix kernels busy, and few
	// enough that streams in the same step slow by a small multiple.
	chunk   int
	overlap bool
}

var (
	onCPU = temperament{8, 512, 64, false}
	onGPU = temperament{32, 2048, 512, true}
	// A pipeline fills and drains in each step. With eight chunks, two stages idle for a ninth of it.
	onGPUPipeline = temperament{32, 8 * 512, 512, true}
)

// encoderParallel is enough short texts to fill a batch.
const encoderParallel = 64

// config fills in the defaults, with no regard for memory.
func (o *Options) config(m *model.Model, t temperament) (c engine.Config, err error) {
	for _, size := range []int{o.Context, o.Parallel, o.Cache, o.Batch, max(o.Queue, 0)} {
		if size < 0 || size > maxSize {
			return c, fmt.Errorf("the context, cache, batch and numbers of requests must be from 0 to %d, not %d", maxSize, size)
		}
	}
	if m.Encoder {
		t.parallel = encoderParallel
	}
	c.Context = cmp.Or(o.Context, min(m.Context, cmp.Or(m.MaxSequence, defaultContext), cmp.Or(o.Cache, maxSize)))
	c.Batch = cmp.Or(o.Batch, max(t.batch, o.Parallel))
	if m.Encoder {
		c.Batch = max(c.Batch, c.Context)
	}
	c.Parallel = cmp.Or(o.Parallel, min(t.parallel, c.Batch))
	c.Chunk, c.Queue, c.Overlap = t.chunk, max(cmp.Or(o.Queue, defaultQueue), 0), t.overlap
	c.Window, c.Recurrent, c.LongRoPE = m.Window, m.Recurrent, m.LongRoPE
	c.Scored = o.scored(&c)
	if !m.Encoder {
		c.Pages = kv.PagesFor(cmp.Or(o.Cache, max(c.Context, c.Parallel*min(c.Context, cachePerSequence))))
	}
	switch {
	case c.Context > m.Context && m.FixedContext:
		return c, fmt.Errorf("a context of %d is more than the model's %d positions", c.Context, m.Context)
	case c.Batch < c.Parallel:
		return c, fmt.Errorf("a batch of %d tokens cannot hold %d parallel requests", c.Batch, c.Parallel)
	case !m.Encoder && c.Pages < kv.PagesFor(c.Context):
		return c, fmt.Errorf("a cache of %d tokens cannot hold a context of %d", o.Cache, c.Context)
	}
	return c, nil
}

// shrink halves the size in c that matters least, of those that the user left
// open. It reports false if none is left.
func (o *Options) shrink(c *engine.Config, leastContext int) bool {
	canHalveBatch := func(least int) bool { return o.Batch == 0 && c.Batch/2 >= max(least, c.Parallel) }
	switch least := kv.PagesFor(c.Context); {
	case c.Pages == 0:
		return false
	case o.Cache == 0 && c.Pages > least:
		c.Pages = max(c.Pages/2, least)
	case c.Recurrent && o.Parallel == 0 && c.Parallel > leastParallel:
		c.Parallel /= 2
	case canHalveBatch(ampleBatch):
		c.Batch /= 2
	case o.Cache == 0 && o.Context == 0 && c.Context > leastContext:
		c.Context = max(c.Context/2, leastContext)
		c.Pages = kv.PagesFor(c.Context)
	case canHalveBatch(leastBatch):
		c.Batch /= 2
	default:
		return false
	}
	c.Scored = o.scored(c)
	return true
}

// scored returns the rows of logits that a step may need.
func (o *Options) scored(c *engine.Config) int {
	if o.AllLogits {
		return c.Batch
	}
	return c.Parallel
}

func (o *Options) logger() *slog.Logger { return cmp.Or(o.Logger, slog.New(slog.DiscardHandler)) }

// holdDevices fills in Devices, and returns what to call when they are done with.
func (o *Options) holdDevices() (release func() error, err error) {
	if len(o.Devices) > 0 {
		return func() error { return nil }, nil
	}
	device, release, err := sharedCPU.hold()
	o.Devices = []backend.Device{device}
	return release, err
}
