package packed

import (
	"math"

	"github.com/heddle/heddle/internal/view"
)

// With amx-prefill, many tokens meet the weights as BF16, in the layouts of AMX's tiles.
// A group of tokens is a series of chunks, each of which has 32 values for every token.
// A chunk of a panel becomes two tiles of 16 lanes, whose rows each hold two elements.
const (
	RoundedGroup      = 16 // tokens
	RoundedTokenBytes = 2 * Chunk
	TileBytes         = RoundedGroup * RoundedTokenBytes

	// Gain makes up for cutting a weight's low bits off, which takes a quarter of the
	// instructions that rounding would. It is the mean loss, and under half of BF16's
	// step, so a weight that BF16 holds keeps its value.
	Gain = 1 + 3.0/1024
)

// Origin returns the F32 whose mantissa takes a code, and the byte of it that counts ones.
// The smaller one leaves more bits for the weight, but has room for only seven.
func (l *Layout) Origin() (origin float32, at int) {
	if l.Bits == 8 || l.Zero >= 64 {
		return 1 << 15, 1
	}
	return 1 << 7, 2
}

// Round is the portable form of rounding a token to BF16. It writes the chunks of x to
// dst, as far apart as those of one token of a group are.
func Round(dst []byte, x []float32) {
	halves := view.As[uint16](dst)
	for i, v := range x {
		bits := math.Float32bits(v)
		switch {
		case v != v:
			bits |= 1 << 22
		case abs(v) < 0x1p-126:
			bits &= 1 << 31
		default:
			bits += 1<<15 - 1 + bits>>16&1
		}
		halves[i/Chunk*TileBytes/2+i%Chunk] = uint16(bits >> 16)
	}
}

// MultiplyRounded is the portable product in BF16. It sets out[t·stride+j] to the
// product of row j of a panel and token t of one rounded group.
func (l *Layout) MultiplyRounded(out []float32, stride, tokens int, panel, group []byte) {
	var w rowBlock
	var weights [maxSize]float32
	halves := view.As[uint16](group)
	for row := range l.Rows {
		var sums [RoundedGroup]float32
		for b := range len(panel) / l.StoredBytes() {
			l.getBlock(&w, panel[b*l.StoredBytes():], row)
			l.roundBlock(weights[:l.Size], &w)
			for i, weight := range weights[:l.Size] {
				x := halves[(b*l.Size+i)/Chunk*TileBytes/2+i%Chunk:]
				for t := range tokens {
					sums[t] += weight * math.Float32frombits(uint32(x[t*Chunk])<<16)
				}
			}
		}
		for t, sum := range sums[:tokens] {
			out[t*stride+row] = sum
		}
	}
}

// roundBlock sets dst to a block's weights as BF16 has them. It rounds where the assembly does.
func (l *Layout) roundBlock(dst []float32, w *rowBlock) {
	fma := func(a, b, c float32) float32 { return float32(math.FMA(float64(a), float64(b), float64(c))) }
	origin, _ := l.Origin()
	origin += float32(l.Zero)
	for i := range dst {
		g := i / l.Group
		scale := float32(w.d*Gain) * w.scales[g]
		offset := fma(w.dMin*w.mins[g], -Gain, scale*-origin)
		dst[i] = math.Float32frombits(math.Float32bits(fma(origin+float32(w.levels[i]), scale, offset)) &^ 0xffff)
	}
}
