// Package vorbis decodes the packets of a Vorbis I stream into the mean of its channels.
package vorbis

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	mathbits "math/bits"
	"slices"

	"github.com/heddle/heddle/audio/internal/bits"
)

// These bound the entries and the numbers of all codebooks, at over ten times libvorbis's.
const maxEntries, maxValues = 1 << 19, 1 << 21

const maxChannels = 8

// A Decoder takes three headers, and then audio.
type Decoder struct {
	Rate     int
	channels int
	sizes    [2]int // of a short block and a long one
	headers  int    // so far

	books    []codebook
	floors   []floor
	residues []residue
	modes    []mode

	audio
}

type codebook struct {
	code       bits.Code
	dimensions int
	vectors    []float32 // nil if entries are only numbers
}

type mode struct {
	long     int      // or 0
	coupled  [][2]int // channels of magnitude and angle
	submapOf []int    // each channel
	submaps  []submap
}

type submap struct{ floor, residue int }

// A parser reads the setup header, and keeps its first error.
type parser struct {
	bits.Reader
	entries, values int
	err             error
}

func (p *parser) need(ok bool, what string) bool {
	if !ok {
		p.err = cmp.Or(p.err, fmt.Errorf("its setup has %s", what))
	}
	return ok && p.err == nil
}

// index reads a number below count.
func (p *parser) index(width, count int) int {
	i := p.Read(width)
	if !p.need(i < count, "an index out of range") {
		return 0
	}
	return i
}

// list reads a count of at least one, and then the items. It stops at an error.
func list[T any](p *parser, width int, item func() T) (items []T) {
	for count := p.Read(width) + 1; len(items) < count && p.need(!p.Overrun(), "no end"); {
		items = append(items, item())
	}
	return items
}

func length(n int) int { return mathbits.Len(uint(n)) }

func (d *Decoder) readHeader(packet []byte) error {
	if len(packet) < 7 || int(packet[0]) != 2*d.headers+1 || string(packet[1:7]) != "vorbis" {
		return errors.New("a header is missing")
	}
	switch d.headers++; d.headers {
	case 1:
		if len(packet) < 30 || binary.LittleEndian.Uint32(packet[7:]) != 0 {
			return errors.New("its first header is not that of Vorbis I")
		}
		d.channels, d.Rate = int(packet[11]), int(binary.LittleEndian.Uint32(packet[12:]))
		d.sizes = [2]int{1 << (packet[28] & 15), 1 << (packet[28] >> 4)}
		if d.channels < 1 || d.channels > maxChannels {
			return fmt.Errorf("it has %d channels, not from 1 to %d", d.channels, maxChannels)
		} else if d.sizes[0] < 64 || d.sizes[0] > d.sizes[1] || d.sizes[1] > 8192 {
			return fmt.Errorf("its blocks have the sizes %v", d.sizes)
		}
	case 3:
		return d.readSetup(&parser{Reader: bits.Reader{Data: packet[7:], LowFirst: true}})
	}
	return nil
}

func (d *Decoder) readSetup(p *parser) error {
	d.books = list(p, 8, p.codebook)
	list(p, 6, func() bool { return p.need(p.Read(16) == 0, "a transform in time") })
	d.floors = list(p, 6, func() floor { return p.floor(len(d.books)) })
	d.residues = list(p, 6, func() residue { return p.residue(d.books) })
	mappings := list(p, 6, func() mode { return d.readMapping(p) })
	d.modes = list(p, 6, func() mode {
		long := p.Read(1)
		p.need(p.Read(32) == 0, "an unknown window")
		m := mappings[p.index(8, len(mappings))]
		m.long = long
		return m
	})
	if p.need(p.Flag(), "no end") {
		d.audio = newAudio(d.channels, d.sizes)
	}
	return p.err
}

func (p *parser) codebook() (b codebook) {
	p.need(p.Read(24) == 0x564342, "a damaged codebook")
	b.dimensions = p.Read(16)
	entries := p.Read(24)
	if p.entries += entries; !p.need(p.entries <= maxEntries && entries > 0, "too many entries in its codebooks, or none") {
		return b
	}
	var ok bool
	b.code, ok = bits.NewCode(p.lengths(entries))
	lookup := p.index(4, 3)
	if !p.need(ok, "a codebook with too many short words") || lookup == 0 ||
		!p.need(b.dimensions > 0 && b.dimensions <= (maxValues-p.values)/entries, "too many values in its codebooks, or none") {
		return b
	}
	p.values += entries * b.dimensions
	least, step, width, cumulative := p.float(), p.float(), p.Read(4)+1, p.Flag()

	// A lattice has every combination of its levels. Otherwise each value is listed.
	lattice, levels := lookup == 1, make([]float32, entries*b.dimensions)
	if lattice {
		levels = levels[:int(math.Pow(float64(entries)+0.5, 1/float64(b.dimensions)))]
	}
	for i := range levels {
		levels[i] = least + step*float32(p.Read(width))
	}
	b.vectors = make([]float32, 0, entries*b.dimensions)
	for entry := range entries {
		for i, rest := 0, entry; i < b.dimensions; i, rest = i+1, rest/len(levels) {
			value := levels[rest%len(levels)]
			if !lattice {
				value = levels[len(b.vectors)]
			}
			if cumulative && i > 0 {
				value += b.vectors[len(b.vectors)-1]
			}
			b.vectors = append(b.vectors, value)
		}
	}
	return b
}

// lengths reads those of a codebook's words.
func (p *parser) lengths(entries int) (lengths []uint8) {
	if ordered := p.Flag(); ordered {
		for size := p.Read(5) + 1; len(lengths) < entries && p.need(size <= bits.MaxLength, "a word that is too long"); size++ {
			left := entries - len(lengths)
			lengths = append(lengths, slices.Repeat([]uint8{uint8(size)}, p.index(length(left), left+1))...)
		}
		return lengths
	}
	lengths = make([]uint8, entries)
	sparse := p.Flag()
	for i := range lengths {
		if !sparse || p.Flag() {
			lengths[i] = uint8(p.Read(5) + 1)
		}
	}
	return lengths
}

func (p *parser) float() float32 {
	const bias = 788
	x := math.Ldexp(float64(p.Read(21)), p.Read(10)-bias)
	if p.Flag() {
		x = -x
	}
	return float32(x)
}

func (d *Decoder) readMapping(p *parser) mode {
	m := mode{submapOf: make([]int, d.channels), submaps: make([]submap, 1)}
	if p.need(p.Read(16) == 0, "an unknown mapping"); p.Flag() {
		m.submaps = make([]submap, p.Read(4)+1)
	}
	if p.Flag() {
		channel := func() int { return p.index(length(d.channels-1), d.channels) }
		m.coupled = list(p, 8, func() [2]int { return [2]int{channel(), channel()} })
	}
	p.need(p.Read(2) == 0, "an unknown mapping")
	for c := 0; c < d.channels && len(m.submaps) > 1; c++ {
		m.submapOf[c] = p.index(4, len(m.submaps))
	}
	for i := range m.submaps {
		p.Read(8) // unused
		m.submaps[i] = submap{p.index(8, len(d.floors)), p.index(8, len(d.residues))}
	}
	return m
}
