package vorbis

import "github.com/heddle/heddle/audio/internal/bits"

// The kinds of residue differ in where a codebook's vector goes.
const strided, adjacent, acrossChannels = 0, 1, 2

const passes = 8

// A residue is the detail of a spectrum. Each partition has a class, which names a codebook for some of the passes.
type residue struct {
	kind, start, end, size int
	classBook              *codebook
	classes                [][passes]*codebook
}

func (p *parser) residue(books []codebook) residue {
	r := residue{kind: p.index(16, 3), start: p.Read(24), end: p.Read(24), size: p.Read(24) + 1}
	r.classes, r.classBook = make([][passes]*codebook, p.Read(6)+1), &books[p.index(8, len(books))]
	p.need(0 < r.classBook.dimensions && r.classBook.dimensions <= 32, "a damaged residue")
	used := make([]int, len(r.classes))
	for i := range used {
		if used[i] = p.Read(3); p.Flag() {
			used[i] |= p.Read(5) << 3
		}
	}
	for i := range used {
		for pass := range passes {
			if used[i]>>pass&1 == 1 {
				r.classes[i][pass] = &books[p.index(8, len(books))]
				p.need(r.classes[i][pass].vectors != nil, "a residue whose codebook has no vectors")
			}
		}
	}
	return r
}

// read adds to vectors of one length. A packet may end early, which leaves the rest as it is.
func (s *residue) read(r *bits.Reader, vectors [][]float32) {
	if len(vectors) == 0 {
		return
	}
	partitions, perWord := (min(s.end, len(vectors[0]))-s.start)/s.size, s.classBook.dimensions
	classes := make([][]uint8, len(vectors))
	for v := range classes {
		classes[v] = make([]uint8, max(partitions, 0)+perWord)
	}
	for pass := range passes {
		for i := 0; i < partitions && !r.Overrun(); i++ {
			for v := 0; v < len(vectors) && pass == 0 && i%perWord == 0; v++ {
				for j, word := perWord-1, r.Symbol(s.classBook.code); j >= 0; j, word = j-1, word/len(s.classes) {
					classes[v][i+j] = uint8(word % len(s.classes))
				}
			}
			for v, vector := range vectors {
				if book := s.classes[classes[v][i]][pass]; book != nil {
					s.readPartition(r, book, vector[s.start+i*s.size:])
				}
			}
		}
	}
}

func (s *residue) readPartition(r *bits.Reader, book *codebook, rest []float32) {
	words, advance, stride := (s.size+book.dimensions-1)/book.dimensions, book.dimensions, 1
	if s.kind == strided {
		words, advance, stride = s.size/book.dimensions, 1, s.size/book.dimensions
	}
	for word := range words {
		values := book.vectors[r.Symbol(book.code)*book.dimensions:][:book.dimensions]
		if r.Overrun() {
			return
		}
		for i, at := 0, word*advance; i < len(values) && at < len(rest); i, at = i+1, at+stride {
			rest[at] += values[i]
		}
	}
}
