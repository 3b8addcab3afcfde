package block

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"sort"

	"github.com/x448/float16"
)

// Random fills dst with blocks for tests and benchmarks. Their values have a mean
// of about zero and about the given deviation, as far as the scales can hold it.
func (f *Format) Random(dst []byte, deviation float64, random *rand.Rand) {
	for i := range dst {
		dst[i] = byte(random.Uint32())
	}
	balance, spread := f.moments(dst)
	for block := range slices.Chunk(dst, f.Bytes()) {
		step := func() float64 { return deviation / spread * (0.75 + random.Float64()/2) }
		if f.Encoding != Integer {
			for g := range f.Size() / f.Group {
				block[g] = f.roundScale(step(), random)
			}
			continue
		}
		d := step()
		if f.HasMin {
			setHalf(block[f.dAt+2:], float16.Fromfloat32(float32(d*balance)))
		} else if random.IntN(2) == 0 {
			d = -d
		}
		f.setD(block, float16.Fromfloat32(float32(d)))
	}
}

// FreeBits returns a mask of the bits of a block that Random leaves to chance alone.
func (f *Format) FreeBits() []byte {
	mask := bytes.Repeat([]byte{0xff}, f.Bytes())
	switch {
	case f.Encoding != Integer:
		clear(mask[:f.Size()/f.Group])
	case f.HasMin:
		clear(mask[f.dAt:][:4])
	default:
		const sign = 0x8000
		f.setD(mask, sign)
	}
	return mask
}

// moments returns the DMin that centres some blocks whose D and float scales are
// all 1, and their deviation then.
func (f *Format) moments(blocks []byte) (balance, deviation float64) {
	const enough = 1 << 13 // elements
	n := min(len(blocks)/f.Bytes()*f.Size(), enough)
	p := f.NewPlanes(n)
	f.Unpack(p, blocks[:n/f.Size()*f.Bytes()])
	var values, mins, squares, products, minSquares float64
	for i, code := range p.Codes {
		v, m := float64(f.Level(code)), float64(p.Mins[i/f.Group])
		if f.Encoding == Integer {
			v *= float64(f.Scale(p.Scales[i/f.Group]))
		}
		values, mins = values+v, mins+m
		squares, products, minSquares = squares+v*v, products+v*m, minSquares+m*m
	}
	if mins != 0 {
		balance = values / mins
	}
	return balance, math.Sqrt((squares - 2*balance*products + balance*balance*minSquares) / float64(n))
}

// roundScale returns one of the two positive float scales around x, with the
// odds that leave the mean square as it is.
func (f *Format) roundScale(x float64, random *rand.Rand) byte {
	greatest := 0xfe
	if f.Encoding == E4M3 {
		greatest = 0x7e
	}
	square := func(bits int) float64 { return float64(f.Scale(int8(bits))) * float64(f.Scale(int8(bits))) }
	low := 1 + sort.Search(greatest-2, func(i int) bool { return square(i+2) > x*x })
	if random.Float64()*(square(low+1)-square(low)) < x*x-square(low) {
		return byte(low + 1)
	}
	return byte(low)
}
