package vec

import (
	"math"
	"math/bits"
)

// quickAngles are those below which the assembly's sine and cosine hold. From there on every float32 is a whole number.
const quickAngles = 1 << 23

// forAnyAngle extends a sine that begins a number of quarter turns on to the angles that quick cannot reduce.
func (k *Kernels) forAnyAngle(quick func(dst, x []float32), quarters uint64) func(dst, x []float32) {
	isQuick := func(x float32) bool { return -quickAngles < x && x < quickAngles }
	return func(dst, x []float32) {
		if isQuick(k.least(x)) && isQuick(k.greatest(x)) {
			quick(dst, x)
			return
		}
		for i := 0; i < len(x); i++ {
			first := i
			for i < len(x) && isQuick(x[i]) {
				i++
			}
			if first < i {
				quick(dst[first:i], x[first:i])
			}
			if i < len(x) {
				dst[i] = largeSine(x[i], quarters)
			}
		}
	}
}

// turnsPerRadian is the first bits of 1/2π.
var turnsPerRadian = [...]uint64{0x28be60db9391054a, 0x7f09d5f47d4d3770, 0x36d8a5664f10e410, 0x7f9458eaf7aef158}

// largeSine reduces a whole number of radians as Payne and Hanek do: its exponent
// picks the bits of 1/2π that make less than a whole turn.
func largeSine(x float32, quarters uint64) float32 {
	const quarter, infinite = 1 << 62, 0xff - 127 - 23
	raw := math.Float32bits(x)
	mantissa, exponent := uint64(raw&(1<<23-1)|1<<23), raw>>23&0xff-127-23
	if exponent == infinite {
		return x - x
	}
	words, shift := turnsPerRadian[exponent/64&1:], exponent%64
	carry, _ := bits.Mul64(mantissa, words[1]<<shift|words[2]>>1>>(63-shift))
	negative := uint64(int32(raw) >> 31)
	turns := ((mantissa*(words[0]<<shift|words[1]>>1>>(63-shift)) + carry) ^ negative) + quarters*quarter

	// The far half of the circle mirrors the near one.
	far := uint64(int64(turns+quarter) >> 63)
	r := float64(int64(turns^(far>>1))) * (2 * math.Pi / (1 << 64))
	s := r * r
	return float32(r * ((1 + s*(-0.166666597+s*0.00833305623)) + s*s*s*(-0.00019808847+s*2.60402385e-06)))
}
