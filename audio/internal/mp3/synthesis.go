package mp3

import (
	"math"

	"github.com/heddle/heddle/audio/internal/dsp"
)

// synthesis is the hybrid filter bank. Each channel has its own inverse MDCT. What follows
// is linear and the same for both, so it runs once, on their mean.
type synthesis struct {
	overlap [subbands][slots]float32
	history [16][2 * subbands]float32 // a ring of the polyphase filter's vectors
	newest  int
}

func (s *synthesis) synthesize(out []float32, channels []granule) {
	var blocks [subbands][2 * slots]float32
	for c := range channels {
		channels[c].transform(&blocks, 1/float32(len(channels)))
	}
	t := tables()
	for slot := range slots {
		var values [subbands]float32
		for sb := range values {
			values[sb], s.overlap[sb][slot] = blocks[sb][slot]+s.overlap[sb][slot], blocks[sb][slots+slot]
			if sb&slot&1 == 1 { // odd subbands are mirrored in frequency
				values[sb] = -values[sb]
			}
		}
		s.newest = (s.newest + 15) % 16
		v := &s.history[s.newest]
		for i := range subbands / 2 { // half of the vector follows by symmetry
			v[i] = dsp.Dot(values[:], t.cosines[i][:])
			v[48-i] = dsp.Dot(values[:], t.cosines[48-i][:])
			v[32-i], v[48+i] = -v[i], v[48-i]
		}
		samples := (*[subbands]float32)(out[slot*subbands:])
		clear(samples[:])
		for age := range 16 {
			half, window := (*[subbands]float32)(s.history[(s.newest+age)%16][age%2*subbands:]), &t.window[age]
			for i := range samples {
				samples[i] += window[i] * half[i]
			}
		}
	}
}

// transform adds the granule's windowed blocks, times a weight.
func (g *granule) transform(blocks *[subbands][2 * slots]float32, weight float32) {
	t, x, long := tables(), g.spectrum, subbands
	for i, b := range g.bands {
		if b.short && (i == 0 || !g.bands[i-1].short) {
			long = b.start / slots
		}
		// A short band has its three windows one after another, and the transform takes them interleaved.
		for j := 0; b.short && j < b.end-b.start; j++ {
			x[b.start-b.window*(b.end-b.start)+3*j+b.window] = g.spectrum[b.start+j]
		}
	}
	for edge := slots; edge < long*slots; edge += slots {
		for i, r := range t.aliasing {
			below, above := x[edge-1-i], x[edge+i]
			x[edge-1-i], x[edge+i] = below*r.cos-above*r.sin, above*r.cos+below*r.sin
		}
	}
	for sb := range blocks {
		in, block := (*[slots]float32)(x[sb*slots:]), g.block
		if g.mixed && sb < choose(block == shortBlock, long, 2) {
			block = longBlock
		}
		if *in != [slots]float32{} {
			for i := range blocks[sb] {
				blocks[sb][i] += weight * dsp.Dot(in[:], t.inverse[block][i][:])
			}
		}
	}
}

// inverseMDCT returns a kind of block's transform as a matrix, with its window.
func inverseMDCT(block int) (m [2 * slots][slots]float32) {
	sine := func(i, n int) float64 { return math.Sin(math.Pi / float64(n) * (float64(i) + 0.5)) }
	basis := func(i, k, n int) float64 { return math.Cos(math.Pi / float64(2*n) * float64((2*i+1+n/2)*(2*k+1))) }
	window := func(i int) float64 {
		switch i = choose(block == stopBlock, 35-i, i); {
		case block == longBlock || i < 18:
			return sine(i, 36)
		case i < 24:
			return 1
		case i < 30:
			return sine(i-18, 12)
		}
		return 0
	}
	for i := range m {
		for k := range m[i] {
			if at := i - 6 - 6*(k%3); block != shortBlock {
				m[i][k] = float32(window(i) * basis(i, k, 36))
			} else if 0 <= at && at < 12 {
				m[i][k] = float32(sine(at, 12) * basis(at, k/3, 12))
			}
		}
	}
	return m
}
