package modeltest

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"

	"github.com/x448/float16"

	"github.com/heddle/heddle/internal/block"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/tensor"
)

// A pattern is a run of valid data that a tensor repeats, with the bits that can
// take any value (codes, signs and low mantissas) drawn afresh each time. That makes
// a tensor about as cheap to read as memory.
type pattern struct {
	typ         tensor.Type
	fixed, free []uint64
}

// patternLength elements fill whole words in every type, and the prime factor
// keeps a pattern from lining up with rows.
const patternLength = 4 * 256 * 13

// normPattern gives weights between 1 and 1.25.
var normPattern = &pattern{
	typ:   tensor.F32,
	fixed: view.As[uint64](view.Bytes([]float32{1, 1})),
	free:  []uint64{0x001fffff_001fffff},
}

type patternKey struct {
	typ       tensor.Type
	deviation float64
}

type patternCache map[patternKey]*pattern

// get returns a pattern for values of mean 0 and about the given deviation.
func (c patternCache) get(t tensor.Type, deviation float64) *pattern {
	key := patternKey{t, deviation}
	if c[key] == nil {
		size := patternLength / t.BlockSize() * t.BlockBytes()
		p := &pattern{t, make([]uint64, size/8), make([]uint64, size/8)}
		random := rand.New(rand.NewPCG(uint64(t), math.Float64bits(deviation)))
		switch f := block.Of(t); {
		case f == nil:
			p.fillFloats(deviation, random)
		case f.Writable():
			p.fillBlocks(f, deviation, random)
		default:
			f.Random(view.Bytes(p.fixed), deviation, random)
			copy(view.Bytes(p.free), bytes.Repeat(f.FreeBits(), size/f.Bytes()))
		}
		c[key] = p
	}
	return c[key]
}

func (p *pattern) fillFloats(deviation float64, random *rand.Rand) {
	fixed, free := view.Bytes(p.fixed), view.Bytes(p.free)
	for i := range patternLength {
		x := float32(random.NormFloat64() * deviation)
		switch p.typ {
		case tensor.F32:
			view.As[float32](fixed)[i], view.As[uint32](free)[i] = x, 0x801fffff
		case tensor.F16:
			view.As[float16.Float16](fixed)[i], view.As[uint16](free)[i] = float16.Fromfloat32(x), 0x80ff
		case tensor.BF16:
			view.As[uint16](fixed)[i], view.As[uint16](free)[i] = uint16(math.Float32bits(x)>>16), 0x801f
		}
	}
}

// fillBlocks keeps scales alike and minimums near them, as a quantizer does.
func (p *pattern) fillBlocks(f *block.Format, deviation float64, random *rand.Rand) {
	planes, levels := f.NewPlanes(patternLength), 1<<f.Bits
	step := deviation * math.Sqrt(12) / float64(levels) // of uniform codes
	if f.ScaleBits > 0 {
		const typicalScale = 45 // from 30 to 60, which every format can hold
		step /= typicalScale
		for g := range planes.Scales {
			planes.Scales[g] = int8(30 + random.IntN(31))
			if f.HasMin {
				planes.Mins[g] = planes.Scales[g] + int8(random.IntN(5)-2)
			} else if random.IntN(2) == 0 {
				planes.Scales[g] *= -1
			}
		}
	}
	for b := range planes.D {
		d := float32(step * (0.75 + random.Float64()/2))
		if random.IntN(2) == 0 && !f.HasMin {
			d = -d
		}
		planes.D[b] = float16.Fromfloat32(d)
		if f.HasMin {
			middle := d * float32(levels-1) / 2
			if f.ScaleBits == 0 {
				middle = -middle
			}
			planes.DMin[b] = float16.Fromfloat32(middle)
		}
	}
	f.Pack(view.Bytes(p.fixed), planes)

	// The free bits are those in which the lowest and highest codes differ.
	planes.Codes = slices.Repeat([]uint8{uint8(levels - 1)}, patternLength)
	f.Pack(view.Bytes(p.free), planes)
	for i, word := range p.fixed {
		p.free[i] ^= word
	}
}

// noise is an endless tensor.
type noise struct {
	*pattern
	seed uint64
}

func (n noise) ReadAt(p []byte, offset int64) (int, error) {
	for rest := p; len(rest) > 0; {
		done := len(rest) &^ 7
		if skip := offset % 8; skip != 0 || done == 0 {
			var word [8]byte
			n.fill(word[:], offset/8)
			done = copy(rest, word[skip:])
		} else {
			n.fill(rest[:done], offset/8)
		}
		rest, offset = rest[done:], offset+int64(done)
	}
	return len(p), nil
}

// fill writes whole words, starting with the one at the given index.
func (n noise) fill(p []byte, word int64) {
	for len(p) > 0 {
		phase := int(word % int64(len(n.fixed)))
		count := min(len(p)/8, len(n.fixed)-phase)
		fixed, free, counter := n.fixed[phase:][:count], n.free[phase:][:count], n.seed+uint64(word)
		for i := range fixed {
			binary.LittleEndian.PutUint64(p[8*i:8*i+8], fixed[i]^free[i]&hash(counter+uint64(i)))
		}
		p, word = p[8*count:], word+int64(count)
	}
}

// hash is the wyrand generator's output at position i.
func hash(i uint64) uint64 {
	state := (i + 1) * 0xa0761d6478bd642f
	high, low := bits.Mul64(state, state^0xe7037ed1a0b428db)
	return high ^ low
}
