package packed

import (
	"math/bits"
	"sync"

	"github.com/heddle/heddle/internal/block"
)

// A Codebook stores the blocks of a type with a grid. After D come planes of
//
//	scales   a nibble for each, without the lowest bit, which is always set
//	flags    if elements have their own, a plane for each chunk: bit p of a nibble
//	         is the lowest bit of that nibble in plane p of the chunk's codes
//	entries  one after another from the lowest bit up, running on into the next plane
//
// A plane of codes is Words[entry] and its flags. With vectors of four, the word of
// the following entry fills the high nibbles.
type Codebook struct {
	Words     []uint32
	EntryBits int
	PerPlane  int // entries in a plane of codes

	// The first planes of the flags and of the entries, and the end.
	FlagsAt, EntriesAt, Planes int

	scales Split
}

// The shape of a decoded block.
const (
	CodePlanes  = 32
	ChunkPlanes = 4

	// FlagMask has the lowest bit of every nibble.
	FlagMask = 0x11111111
)

// HasFlags reports whether there are planes of flags. If not, Words has them.
func (c *Codebook) HasFlags() bool { return c.EntriesAt > c.FlagsAt }

// wordsOf holds one table for all the weights of a type, so that it stays in the cache.
var wordsOf = func() map[*block.Grid]func() []uint32 {
	tables := make(map[*block.Grid]func() []uint32)
	for _, f := range block.Formats {
		if f.Grid != nil {
			tables[f.Grid] = sync.OnceValue(func() []uint32 { return words(f.Grid) })
		}
	}
	return tables
}()

// words returns each vector's codes in nibbles. Where a vector has one flag, that
// is the lowest bit of the index.
func words(g *block.Grid) (words []uint32) {
	for at := 0; at < len(g.Vectors); at += g.Width {
		var word uint32
		for j, rank := range g.Vectors[at:][:g.Width] {
			word |= uint32(rank) << 1 << (j%Quad*8 + j/Quad*4)
		}
		if words = append(words, word); g.OneFlag {
			words = append(words, word|FlagMask)
		}
	}
	return words
}

func newCodebook(l *Layout) *Codebook {
	grid := l.Format.Grid
	c := &Codebook{Words: wordsOf[grid](), PerPlane: 2 * Quad / grid.Width, scales: split(4, l.ScaleQuads())}
	c.EntryBits = bits.Len(uint(len(c.Words) - 1))
	c.FlagsAt = l.ScaleQuads() / 2
	if c.EntriesAt = c.FlagsAt; !grid.OneFlag {
		c.EntriesAt += l.Chunks()
	}
	c.Planes = c.EntriesAt + c.PerPlane*c.EntryBits
	return c
}

// put writes one row's block to planes whose quads lie stride apart.
func (c *Codebook) put(planes []uint32, stride int, scales, codes []uint32, entries []uint16) {
	var halved [fieldQuads]uint32
	for i, quad := range scales {
		halved[i] = quad >> 1
	}
	c.scales.put(planes, stride, halved[:])
	for chunk := range c.EntriesAt - c.FlagsAt {
		const lowest = 0x01010101
		var flags uint32
		for p, quads := 0, codes[chunk*ChunkQuads:][:ChunkQuads]; p < ChunkPlanes; p++ {
			flags |= (quads[2*p]&lowest | quads[2*p+1]&lowest<<4) << p
		}
		planes[(c.FlagsAt+chunk)*stride] = flags
	}
	var pending uint64
	at, filled := c.EntriesAt*stride, 0
	for i, entry := range entries {
		if !c.HasFlags() {
			entry = entry<<1 | uint16(codes[2*i]&1)
		}
		pending |= uint64(entry) << filled
		if filled += c.EntryBits; filled >= 32 {
			planes[at] = uint32(pending)
			at, pending, filled = at+stride, pending>>32, filled-32
		}
	}
}

// get returns what put was given, but for the entries.
func (c *Codebook) get(scales, codes, planes []uint32, stride int) {
	const ones, nibbles = 0x01010101, 0x0f0f0f0f
	c.scales.get(scales, planes, stride)
	for i, halved := range scales {
		scales[i] = halved<<1 | ones
	}
	for p := range CodePlanes {
		var plane uint32
		for i := range c.PerPlane {
			first, shift, spills := c.Entry(p*c.PerPlane + i)
			entry := planes[first*stride] >> shift
			if spills {
				entry |= planes[(first+1)*stride] << (32 - shift)
			}
			plane |= c.Words[int(entry)&(len(c.Words)-1)] << (4 * i)
		}
		if c.HasFlags() {
			plane |= planes[(c.FlagsAt+p/ChunkPlanes)*stride] >> (p % ChunkPlanes) & FlagMask
		}
		codes[2*p], codes[2*p+1] = plane&nibbles, plane>>4&nibbles
	}
}

// Entry returns the plane and the bit at which a block's i'th entry begins, and
// whether it ends in the next plane.
func (c *Codebook) Entry(i int) (plane, shift int, spills bool) {
	at := i * c.EntryBits
	return c.EntriesAt + at/32, at % 32, at%32+c.EntryBits > 32
}
