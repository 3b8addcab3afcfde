package mp3

import (
	"math"

	"github.com/heddle/heddle/audio/internal/bits"
)

// A granule has so many lines of frequency, or samples, which are 18 for each subband.
const lines, subbands, slots = 576, 32, 18

// The kinds of block.
const longBlock, startBlock, shortBlock, stopBlock = 0, 1, 2, 3

// A granule is one channel's, with its side information.
type granule struct {
	length, pairs, gain, compress int
	block                         int
	mixed                         bool // a short block whose lowest bands are long
	tables                        [3]int
	regions                       [2]int // bands that take the first table, and the second
	windowGains                   [3]int
	emphasis                      bool
	coarse, quadTable             int

	bands         []band
	factors, most [3 * 13]int // of each band; the most is 0 for one without a factor
	spectrum      [lines]float32
}

type decoder struct {
	reservoir []byte // the main data of recent frames
	granules  [2][2]granule
	synthesis
	samples [2 * lines]float32
}

// decode gives silence for a frame whose data lay in frames that are missing.
func (d *decoder) decode(h header, frame []byte) []float32 {
	const reach = 511
	start, end := h.side()
	side, channels := bits.Reader{Data: frame[start:]}, h.channels()
	back := side.Read(choose(h.mpeg1(), 9, 8))
	side.Read(choose(h.mpeg1(), 7-2*channels, channels)) // private bits
	var reused [2]int
	for c := 0; c < channels && h.mpeg1(); c++ {
		reused[c] = side.Read(4)
	}
	held := min(len(d.reservoir), reach)
	d.reservoir = append(append(d.reservoir[:0], d.reservoir[len(d.reservoir)-held:]...), frame[min(end, len(frame)):]...)
	main := bits.Reader{Data: d.reservoir, At: 8 * (held - back)}

	for i := range h.granules() {
		both := d.granules[i][:channels]
		for c := range both {
			g := &both[c]
			if g.readSide(&side, h); back <= held {
				end := main.At + g.length
				g.readFactors(&main, h, c, i*reused[c], &d.granules[0][c])
				g.readSpectrum(&main, end)
				main.At = end
			}
		}
		if h.joint() {
			separate(h, &both[0], &both[1])
		}
		d.synthesize(d.samples[i*lines:][:lines], both)
	}
	return d.samples[:h.granules()*lines]
}

func (g *granule) readSide(r *bits.Reader, h header) {
	*g = granule{length: r.Read(12), pairs: r.Read(9), gain: r.Read(8), compress: r.Read(choose(h.mpeg1(), 4, 9))}
	if r.Flag() {
		g.block = r.Read(2)
		g.mixed = r.Flag()
		g.tables, g.windowGains = [3]int{r.Read(5), r.Read(5)}, [3]int{r.Read(3), r.Read(3), r.Read(3)}
		g.regions = [2]int{choose(g.block == shortBlock && !g.mixed, 9, 8), lines}
	} else {
		g.tables, g.regions = [3]int{r.Read(5), r.Read(5), r.Read(5)}, [2]int{r.Read(4) + 1, r.Read(3) + 1}
	}
	g.emphasis = h.mpeg1() && r.Flag()
	g.coarse, g.quadTable = r.Read(1), r.Read(1)
	g.bands = tables().bands[h.rate()][g.layout()]
}

// layout is 0 for long bands, 1 for short ones and 2 for both.
func (g *granule) layout() int { return choose(g.block != shortBlock, 0, choose(g.mixed, 2, 1)) }

// readFactors reads the scale factors, which come in four groups with a width each. The
// second granule of MPEG-1 may reuse groups of the first.
func (g *granule) readFactors(r *bits.Reader, h header, channel, reused int, first *granule) {
	var widths [4]int
	var scheme int
	switch c, positions := g.compress, channel == 1 && h.intensity(); {
	case h.mpeg1():
		low, high := [16]int{0, 0, 0, 0, 3, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4}[c], [16]int{0, 1, 2, 3, 0, 1, 2, 3, 1, 2, 3, 1, 2, 3, 2, 3}[c]
		widths = [4]int{low, low, high, high}
	case positions && c/2 < 180:
		scheme, widths = 4, digits(c/2, 6, 6, 1)
	case positions && c/2 < 244:
		scheme, widths = 5, digits(c/2-180, 4, 4, 1)
	case positions:
		scheme, widths = 6, digits(c/2-244, 3, 1, 1)
	case c < 400:
		scheme, widths = 1, digits(c, 5, 4, 4)
	case c < 500:
		scheme, widths = 2, digits(c-400, 5, 4, 1)
	default:
		scheme, widths, g.emphasis = 3, digits(c-500, 3, 1, 1), true
	}
	band := 0
	for group, count := range groupSizes[scheme][g.layout()] {
		for range count {
			if g.most[band] = 1<<widths[group] - 1; reused&(8>>group) != 0 && g.block != shortBlock {
				g.factors[band] = first.factors[band]
			} else {
				g.factors[band] = r.Read(widths[group])
			}
			band++
		}
	}
}

// digits writes n in a mixed radix.
func digits(n, b, c, d int) [4]int { return [4]int{n / d / c / b, n / d / c % b, n / d % c, n % d} }

// readSpectrum reads pairs of large values and then quadruples of small ones, up to a bit, and scales them.
func (g *granule) readSpectrum(r *bits.Reader, end int) {
	t, line := tables(), 0
	put := func(size int) {
		if size != 0 && r.Flag() {
			g.spectrum[line] = -t.powers[size]
		} else {
			g.spectrum[line] = t.powers[size]
		}
		line++
	}
	for i, b := range g.bands {
		table := t.pairs[g.tables[choose(i < g.regions[0], 0, choose(i < g.regions[0]+g.regions[1], 1, 2))]]
		for line < min(b.end, 2*g.pairs) {
			pair := table.read(r)
			for _, size := range [2]int{pair >> 4, pair & 15} {
				if size == 15 {
					size += r.Read(table.extra)
				}
				put(size)
			}
		}
	}
	for line < lines && r.At < end {
		from, quad := line, t.quads[g.quadTable].read(r)
		for bit := 3; bit >= 0 && line < lines; bit-- {
			put(quad >> bit & 1)
		}
		if r.At > end { // it was stuffing
			clear(g.spectrum[from:line])
		}
	}

	const unitGain = 210
	for i, b := range g.bands {
		factor, quarters := g.factors[i], g.gain-unitGain
		if b.short {
			quarters -= 8 * g.windowGains[b.window]
		} else if g.emphasis {
			factor += emphases[i]
		}
		scale := float32(math.Exp2(float64(quarters-factor<<(1+g.coarse)) / 4))
		for line := b.start; line < b.end; line++ {
			g.spectrum[line] *= scale
		}
	}
}

// separate turns joint stereo into left and right. With intensity stereo, the bands above
// the second channel's last sound are the first channel's, at the position that its factors give.
func separate(h header, left, right *granule) {
	last := [3]int{-1, -1, -1} // in each window
	for i, b := range right.bands {
		for _, x := range right.spectrum[b.start:b.end] {
			if x != 0 && b.short {
				last[b.window] = i
			} else if x != 0 {
				last = [3]int{i, i, i}
			}
		}
	}
	for i, b := range right.bands {
		below := choose(b.short, last[b.window], max(last[0], last[1], last[2]))
		// The highest band has no factor, and so goes with the one under it.
		source, windows := i, choose(b.short, 3, 1)
		if i >= len(right.bands)-windows {
			source -= windows
		}
		position, none := right.factors[source], choose(h.mpeg1(), 7, right.most[source])
		if source <= below {
			position, none = choose(h.mpeg1(), 3, 0), -1 // the centre
		}
		mix := [4]float32{1, 0, 0, 1}
		if h.intensity() && i > below && (none < 0 || position < none) {
			mix[0], mix[2] = pan(h, position, right.compress&1)
		} else if h.midSide() {
			mix = [4]float32{math.Sqrt2 / 2, math.Sqrt2 / 2, math.Sqrt2 / 2, -math.Sqrt2 / 2}
		}
		for line := b.start; line < b.end; line++ {
			x, y := left.spectrum[line], right.spectrum[line]
			left.spectrum[line], right.spectrum[line] = mix[0]*x+mix[1]*y, mix[2]*x+mix[3]*y
		}
	}
}

func pan(h header, position, coarse int) (left, right float32) {
	if h.mpeg1() {
		sin, cos := math.Sincos(float64(position) * math.Pi / 12)
		return float32(sin / (sin + cos)), float32(cos / (sin + cos))
	}
	weak := float32(math.Exp2(-float64((position+1)/2<<coarse) / 4))
	return choose(position%2 == 1, weak, 1), choose(position%2 == 1, 1, weak)
}
