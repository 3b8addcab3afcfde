package place

import (
	"cmp"
	"fmt"

	"github.com/heddle/heddle/llm/internal/engine"
	"github.com/heddle/heddle/llm/internal/kv"
	"github.com/heddle/heddle/llm/internal/model"
)

const (
	// ordinaryContext is what a model gets if it fits at all. A longer one must fit its share: see grow.go.
	ordinaryContext  = 8192
	defaultQueue     = 256
	cachePerSequence = 1024

	// A default is not shrunk below these: a refusal serves the user better.
	leastContext, leastBatch, leastParallel = 512, 64, 2

	// A larger batch than this gains too little to be worth any of the context.
	ampleBatch = 1024

	// maxSize keeps positions and products of sizes far from overflow.
	maxSize = 1 << 24
)

// defaults are the sizes that suit a kind of device.
type defaults struct {
	parallel, mostParallel, batch int
	// chunk is enough prompt tokens to keep the matrix kernels busy, and few
	// enough that streams in the same step slow by a small multiple.
	chunk   int
	overlap bool
}

var (
	onCPU = defaults{8, 8, 512, 64, false}
	onGPU = defaults{32, 256, 2048, 512, true}
	// A step that streams takes as long as its weights do to cross the bus, so it needs a GPU's batch.
	onCPUStreaming = defaults{8, 8, 2048, 512, false}
	// A pipeline fills and drains in each step. With eight chunks, two stages idle for a ninth of it.
	onGPUPipeline = defaults{32, 256, 8 * 512, 512, true}
)

// An encoder takes enough short texts to fill a batch. On a GPU that must be larger than a
// decoder's to hide the time between steps, and no stream waits for it.
const encoderParallel, encoderParallelOnGPU, encoderBatchOnGPU = 64, 256, 8192

// longest returns the default context, if memory allows.
func (o *Options) longest(m *model.Model) int {
	return min(m.Context, cmp.Or(m.Pipeline.MaxLength, maxSize), cmp.Or(o.Cache, maxSize))
}

// config fills in the defaults from which a model shrinks or grows.
func (o *Options) config(m *model.Model, d defaults) (c engine.Config, err error) {
	for _, size := range []int{o.Context, o.Parallel, o.Cache, o.Batch, max(o.Queue, 0)} {
		if size < 0 || size > maxSize {
			return c, fmt.Errorf("the context, cache, batch and numbers of requests must be from 0 to %d, not %d", maxSize, size)
		}
	}
	if m.Encoder && d.overlap {
		d.parallel, d.batch = encoderParallelOnGPU, encoderBatchOnGPU
	} else if m.Encoder {
		d.parallel = encoderParallel
	}
	c.Context = cmp.Or(o.Context, min(o.longest(m), cmp.Or(m.Pipeline.MaxLength, ordinaryContext)))
	c.Batch = cmp.Or(o.Batch, max(d.batch, o.Parallel))
	if m.Encoder {
		c.Batch = max(c.Batch, c.Context)
	}
	c.Parallel = cmp.Or(o.Parallel, min(d.parallel, c.Batch))
	if c.Embeddings = m.Images != nil; o.Batch == 0 {
		c.Batch = max(c.Batch, m.Whole()+c.Parallel)
	}
	c.Whole = m.Whole()
	c.Chunk, c.Queue, c.Overlap = d.chunk, max(cmp.Or(o.Queue, defaultQueue), 0), d.overlap
	c.Window, c.Recurrent, c.LongRoPE = m.Window, m.Recurrent, m.LongRoPE
	c.Audio, c.Verified = m.Audio != nil, o.verified(m, d)
	o.fitRows(&c)
	if !m.Encoder {
		c.Pages = kv.PagesFor(cmp.Or(o.Cache, c.Context))
	}
	switch {
	case c.Context > m.Context && m.FixedContext:
		return c, fmt.Errorf("a context of %d is more than the model's %d positions", c.Context, m.Context)
	case c.Batch < c.Parallel:
		return c, fmt.Errorf("a batch of %d tokens cannot hold %d parallel requests", c.Batch, c.Parallel)
	case c.Batch < c.Parallel+c.Whole:
		return c, fmt.Errorf("a batch of %d tokens cannot hold an image of %d beside %d parallel requests", c.Batch, c.Whole, c.Parallel)
	case !m.Encoder && c.Pages < kv.PagesFor(c.Context):
		return c, fmt.Errorf("a cache of %d tokens cannot hold a context of %d", o.Cache, c.Context)
	}
	return c, nil
}

// shrink halves the size in c that matters least, of those that the user left
// open. It reports false if none is left.
func (o *Options) shrink(c *engine.Config, leastContext int) bool {
	canHalveBatch := func(least int) bool { return o.Batch == 0 && c.Batch/2 >= max(least, c.Parallel+c.Whole) }
	switch {
	case c.Pages == 0 && canHalveBatch(max(c.Context, ampleBatch)):
		c.Batch /= 2
	case c.Pages == 0:
		return false
	case c.Verified > leastVerified:
		c.Verified = max(c.Verified/2, leastVerified)
	case (c.Recurrent || c.Audio) && o.Parallel == 0 && c.Parallel > leastParallel:
		c.Parallel /= 2
	case canHalveBatch(ampleBatch):
		c.Batch /= 2
	case o.Cache == 0 && o.Context == 0 && c.Context > leastContext:
		c.Context = max(c.Context/2, leastContext)
		c.Pages = kv.PagesFor(c.Context)
	case canHalveBatch(leastBatch):
		c.Batch /= 2
	case c.Verified > 0 && !o.NeedsDrafts:
		c.Verified = 0
	default:
		return false
	}
	o.fitRows(c)
	return true
}

// fitRows sets the rows of logits that a step may need. Drafts leave a token and a row for prompts.
func (o *Options) fitRows(c *engine.Config) {
	c.Verified = max(min(c.Verified, c.Batch-c.Whole-1), 0)
	if c.Scored = max(c.Parallel, c.Verified+1); o.AllLogits {
		c.Scored = c.Batch
	}
}
