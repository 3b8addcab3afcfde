package vorbis

import (
	"errors"
	"math"
	mathbits "math/bits"
	"math/cmplx"
	"slices"

	"github.com/heddle/heddle/audio/internal/bits"
)

// audio is the state of decoding blocks. The channels are mixed as spectra, so a block takes one transform.
type audio struct {
	transforms [2]transform
	curves     []curve
	details    [][]float32 // each channel's residue
	woven      []float32   // all of them, interleaved

	spectrum, block []float32
	tail, samples   []float32 // the second half of the block before, and the result
}

func newAudio(channels int, sizes [2]int) audio {
	a := audio{
		transforms: [2]transform{newTransform(sizes[0]), newTransform(sizes[1])}, curves: make([]curve, channels),
		woven: make([]float32, channels*sizes[1]/2), spectrum: make([]float32, sizes[1]/2), block: make([]float32, sizes[1]),
	}
	for range channels {
		a.details = append(a.details, make([]float32, sizes[1]/2))
	}
	return a
}

// Decode returns the samples that a packet completes, until the next call.
func (d *Decoder) Decode(packet []byte) ([]float32, error) {
	if d.headers < 3 {
		return nil, d.readHeader(packet)
	}
	r := &bits.Reader{Data: packet, LowFirst: true}
	if r.Flag() || len(packet) == 0 { // it is not audio
		return nil, nil
	}
	number := r.Read(length(len(d.modes) - 1))
	if number >= len(d.modes) {
		return nil, errors.New("a packet names a mode that the stream lacks")
	}
	m := &d.modes[number]
	before, after := m.long*r.Read(m.long), m.long*r.Read(m.long)
	block := d.block[:d.sizes[m.long]]
	d.transforms[m.long].invert(block, d.readSpectrum(r, m))

	// Each slope of the window is that of the shorter of the two blocks that meet there.
	half := len(block) / 2
	taper(block[:half], d.transforms[before].slope)
	slices.Reverse(block[half:])
	taper(block[half:], d.transforms[after].slope)
	slices.Reverse(block[half:])

	// The result runs from the middle of the block before to the middle of this one.
	d.samples = d.samples[:0]
	for i, shift := 0, (len(d.tail)-half)/2; len(d.tail) > 0 && i < (len(d.tail)+half)/2; i++ {
		var x float32
		if i < len(d.tail) {
			x = d.tail[i]
		}
		if i >= shift {
			x += block[i-shift]
		}
		d.samples = append(d.samples, x)
	}
	d.tail = append(d.tail[:0], block[half:]...)
	return d.samples, nil
}

func taper(half, slope []float32) {
	start := (len(half) - len(slope)) / 2
	clear(half[:start])
	for i, x := range slope {
		half[start+i] *= x
	}
}

func (d *Decoder) readSpectrum(r *bits.Reader, m *mode) []float32 {
	n := d.sizes[m.long] / 2
	floorOf := func(channel int) *floor { return &d.floors[m.submaps[m.submapOf[channel]].floor] }
	var sounds [maxChannels]bool
	for c := range d.channels {
		sounds[c] = floorOf(c).read(r, d.books, &d.curves[c])
		clear(d.details[c][:n])
	}
	coded := sounds
	for _, pair := range m.coupled {
		either := coded[pair[0]] || coded[pair[1]]
		coded[pair[0]], coded[pair[1]] = either, either
	}
	for i, s := range m.submaps {
		var all, wanted [][]float32
		for c, details := range d.details {
			if m.submapOf[c] == i {
				if all = append(all, details[:n]); coded[c] {
					wanted = append(wanted, details[:n])
				}
			}
		}
		if residue := &d.residues[s.residue]; residue.kind != acrossChannels {
			residue.read(r, wanted)
		} else if len(wanted) > 0 {
			woven := d.woven[:n*len(all)]
			clear(woven)
			residue.read(r, [][]float32{woven})
			for c, details := range all {
				for j := range details {
					details[j] = woven[j*len(all)+c]
				}
			}
		}
	}
	for _, pair := range slices.Backward(m.coupled) {
		uncouple(d.details[pair[0]][:n], d.details[pair[1]])
	}
	clear(d.spectrum)
	for c, details := range d.details {
		if sounds[c] {
			floorOf(c).apply(d.spectrum[:n], details, &d.curves[c], 1/float32(d.channels))
		}
	}
	return d.spectrum[:n]
}

// uncouple turns magnitudes and angles, in place, into two channels.
func uncouple(magnitudes, angles []float32) {
	for i, m := range magnitudes {
		a := angles[i]
		if m <= 0 {
			a = -a
		}
		if angles[i] > 0 {
			angles[i] = m - a
		} else {
			magnitudes[i], angles[i] = m+a, m
		}
	}
}

// A transform is the inverse MDCT of one size: a DCT-IV of half that, by an FFT of a quarter.
type transform struct {
	before, roots, after, work []complex128
	slope                      []float32
}

func newTransform(size int) (t transform) {
	turn := func(halves float64) complex128 { return cmplx.Rect(1, -math.Pi*halves) }
	n := float64(size / 2)
	for i := range size / 4 {
		k := float64(i)
		t.before, t.roots, t.after = append(t.before, turn((k+0.25)/n)), append(t.roots, turn(4*k/n)), append(t.after, turn(k/n))
	}
	for i := range size / 2 {
		t.slope = append(t.slope, float32(math.Sin(math.Pi/2*math.Pow(math.Sin((float64(i)+0.5)/n*math.Pi/2), 2))))
	}
	t.work = make([]complex128, size/4)
	return t
}

// invert overwrites the spectrum too.
func (t *transform) invert(block, spectrum []float32) {
	z, n := t.work, len(spectrum)
	for k := range z {
		reversed := mathbits.Reverse32(uint32(k)) >> (32 - length(len(z)-1))
		z[reversed] = complex(float64(spectrum[2*k]), float64(spectrum[n-1-2*k])) * t.before[k]
	}
	for half := 1; half < len(z); half *= 2 {
		stride := len(z) / (2 * half)
		for start := 0; start < len(z); start += 2 * half {
			for i := range half {
				even, odd := z[start+i], z[start+half+i]*t.roots[i*stride]
				z[start+i], z[start+half+i] = even+odd, even-odd
			}
		}
	}
	for k := range z {
		c := z[k] * t.after[k]
		spectrum[2*k], spectrum[n-1-2*k] = float32(real(c)), float32(-imag(c))
	}
	for i := range n / 2 {
		low, high := spectrum[i], spectrum[n/2+i]
		block[i], block[n-1-i], block[3*n/2-1-i], block[3*n/2+i] = high, -high, -low, -low
	}
}
