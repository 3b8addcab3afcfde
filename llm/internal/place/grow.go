package place

import (
	"cmp"
	"math"
	"strings"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/llm/internal/engine"
	"github.com/heddle/heddle/llm/internal/kv"
)

// A model is first fitted with a cache for one ordinary context. Its cache then grows, and
// with it the context and the streams, to a share of the memory that the weights leave.
const (
	// guestShare leaves most of it to the host program, and to other models.
	guestShare = 1.0 / 3
	// dedicatedShare leaves some for the driver, whose graphs grow with the batches that it sees.
	dedicatedShare = 0.92
)

// An Allowance is the bytes of each pool, or of each device that has none, by which a model may grow.
type Allowance map[string]int64

// ownsMemory reports whether a device is a card with memory of its own. A remote host's pool has a prefix.
func ownsMemory(info backend.Info) bool {
	return !info.Host && !strings.HasSuffix(info.Pool, backend.HostPool)
}

func (m Memory) pool() string { return cmp.Or(m.Pool, m.Device) }

// totals returns the bytes that a placement takes of each pool.
func (p *Placement) totals() map[string]int64 {
	totals := map[string]int64{}
	for _, m := range p.Memory {
		totals[m.pool()] += m.total()
	}
	return totals
}

// allowance returns what models that have not grown may grow by together.
func (o *Options) allowance(placements ...*Placement) Allowance {
	totals, caches, a := map[string]int64{}, map[string]int64{}, Allowance{}
	for _, p := range placements {
		for _, m := range p.Memory {
			totals[m.pool()], caches[m.pool()] = totals[m.pool()]+m.total(), caches[m.pool()]+m.Cache
		}
	}
	for _, p := range placements {
		for _, m := range p.Memory {
			pool, share := m.pool(), guestShare
			if o.Dedicated && m.ownsMemory {
				share = dedicatedShare
			}
			spare := m.spare() - (totals[pool] - p.totals()[pool])
			bytes := max(int64(share*float64(spare+caches[pool]))-caches[pool], 0)
			if least, seen := a[pool]; !seen || bytes < least {
				a[pool] = bytes
			}
		}
	}
	return a
}

// grow enlarges the sizes that the user left open, as far as the allowance goes.
func (f *fitter) grow(a Allowance) error {
	// Where streams have memory of their own, all but a few give way to a coding agent's context.
	const agentContext, fewStreams = 1 << 16, 8
	base := f.Placement
	for c := base.Config; len(a) > 0; c.Parallel /= 2 {
		if err := f.search(&base, c, a); err != nil {
			return err
		}
		if f.Context+f.Parallel > 0 || !streamsCost(c) || c.Parallel/2 < fewStreams || f.Config.Context >= min(f.longest(f.model), agentContext) {
			break
		}
	}
	return nil
}

// streamsCost reports whether each stream has a window or a recurrent state, beside its share of the pages.
func streamsCost(c engine.Config) bool { return c.Recurrent || c.Window > 0 && c.Pages > 0 }

// search finds the largest sizes from c on that are within the allowance. Memory is nearly
// linear in the cache's size, so interpolation takes two or three plans.
func (f *fitter) search(base *Placement, c engine.Config, a Allowance) error {
	const tries, aim, near = 8, 0.99, 0.95
	best, low, high := f.Placement, c.Pages, f.mostPages(c)
	lowUse, highUse := 0.0, 0.0 // as parts of the allowance
	for try, pages := 0, high; try < tries && pages >= low; try++ {
		if f.Config = f.grown(c, pages); f.Config == best.Config {
			break
		}
		if err := f.plan(); err != nil {
			return err
		}
		use := f.use(base, a)
		if use > 1 {
			high, highUse = pages, use
		} else if best, low, lowUse = f.Placement, pages, use; pages == high || use >= near {
			break
		}
		pages = low + int(float64(high-low)*(aim-lowUse)/(highUse-lowUse))
	}
	f.Placement = best
	return nil
}

// use returns the greatest part that the placement has grown by, of the allowance or of what a device had to spare.
func (f *fitter) use(base *Placement, a Allowance) (most float64) {
	part := func(bytes, of int64) float64 { return float64(bytes) / math.Max(float64(of), 1) }
	now, before := f.totals(), base.totals()
	for i, m := range base.Memory {
		most = max(most, part(now[m.pool()]-before[m.pool()], a[m.pool()]), part(f.Memory[i].total()-m.total(), m.spare()))
	}
	return most
}

// serves reports whether the model may have as many streams, and as much cache, as a card can hold.
func (f *fitter) serves() bool {
	for _, m := range f.Memory {
		if f.Dedicated && m.ownsMemory && m.Layers > 0 {
			return f.model.Generates()
		}
	}
	return false
}

// mostPages returns the largest cache that the model can use. A guest's holds the longest
// context, or a short one for each stream.
func (f *fitter) mostPages(c engine.Config) int {
	if f.Cache > 0 || f.model.Encoder {
		return c.Pages
	}
	if c = f.grown(c, kv.PagesFor(maxSize)); f.serves() {
		return min(c.Parallel*kv.PagesFor(c.Context), c.Pages)
	}
	return min(kv.PagesFor(max(c.Context, c.Parallel*min(c.Context, cachePerSequence))), c.Pages)
}

// grown returns the sizes that go with a cache of so many pages.
func (f *fitter) grown(c engine.Config, pages int) engine.Config {
	if c.Pages = pages; f.Context == 0 && !f.model.Encoder {
		c.Context = min(f.longest(f.model), pages*kv.PageSize)
	}
	if f.Parallel == 0 && f.serves() {
		// Kernels take streams in tiles, so a round number is as fast as a few less.
		const round = 32
		tokens := pages * kv.PageSize
		if streamsCost(c) {
			tokens -= c.Context // which comes first
		}
		fed := tokens / min(c.Context, cachePerSequence)
		c.Parallel = max(c.Parallel, min(fed, f.defaults.mostParallel, c.Batch/4, c.Batch-c.Whole)/round*round)
	}
	f.fitRows(&c)
	return c
}
