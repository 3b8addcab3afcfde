package gpu

import (
	"math/bits"

	"github.com/heddle/heddle/backend/internal/gpu/driver"
)

// A pinnedPool keeps small blocks of pinned memory for reuse, by size. Pinning
// takes about a millisecond, and unpinning waits for the whole card.
type pinnedPool struct {
	spare map[int][]driver.Pinned
	bytes int
}

// maxSpareBytes holds a piece for each mover, and as much again for programs' inputs.
const maxSpareBytes = 2 * maxMovers * pieceBytes

func (p *pinnedPool) take(c *driver.Context, size int64) (driver.Pinned, error) {
	if size <= pieceBytes {
		size = max(alignment, int64(1)<<bits.Len64(uint64(size-1)))
	}
	spare := p.spare[int(size)]
	if len(spare) == 0 {
		return c.AllocPinned(size)
	}
	p.spare[int(size)] = spare[1:]
	p.bytes -= int(size)
	return spare[0], nil
}

func (p *pinnedPool) give(c *driver.Context, block driver.Pinned) {
	if len(block) > pieceBytes || p.bytes+len(block) > maxSpareBytes {
		c.FreePinned(block)
		return
	}
	if p.spare == nil {
		p.spare = map[int][]driver.Pinned{}
	}
	p.spare[len(block)] = append(p.spare[len(block)], block)
	p.bytes += len(block)
}

func (p *pinnedPool) empty(c *driver.Context) {
	for _, blocks := range p.spare {
		for _, block := range blocks {
			c.FreePinned(block)
		}
	}
	*p = pinnedPool{}
}
