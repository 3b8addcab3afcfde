package quant

import (
	"math"

	"github.com/x448/float16"

	"github.com/heddle/heddle/internal/block"
)

// The formats of 32 elements follow ggml's rounding rules to the bit. Products
// are wrapped in float32() so that no platform fuses them with an addition.

// roundBytes maps the largest magnitude to ±127.
func roundBytes(codes []uint8, x []float32) float16.Float16 {
	step := abs(peak(x)) / 127
	inverse := reciprocal(step)
	for i, v := range x {
		codes[i] = uint8(int(math.Round(float64(v*inverse))) + 128)
	}
	return float16.Fromfloat32(step)
}

// roundCentred maps the largest magnitude to code 0, the farthest from zero.
func roundCentred(f *block.Format, codes []uint8, x []float32) float16.Float16 {
	zero := float32(f.Zero)
	step := peak(x) / -zero
	inverse := reciprocal(step)
	for i, v := range x {
		codes[i] = uint8(min(int(float32(v*inverse)+(zero+0.5)), topCode(f)))
	}
	return float16.Fromfloat32(step)
}

// roundAffine maps the range of x to the range of the codes.
func roundAffine(f *block.Format, codes []uint8, x []float32) (d, dMin float16.Float16) {
	low, high := bounds(x)
	step := (high - low) / float32(topCode(f))
	inverse := reciprocal(step)
	for i, v := range x {
		codes[i] = uint8(min(int(float32((v-low)*inverse)+0.5), topCode(f)))
	}
	return float16.Fromfloat32(step), float16.Fromfloat32(low)
}

func topCode(f *block.Format) int { return 1<<f.Bits - 1 }

func abs(x float32) float32 { return math.Float32frombits(math.Float32bits(x) &^ (1 << 31)) }

// reciprocal returns 1/x, or 0 where that would overflow.
func reciprocal(x float32) float32 {
	if r := 1 / x; abs(r) <= math.MaxFloat32 {
		return r
	}
	return 0
}

// peak returns the first of the elements that are farthest from zero.
func peak(x []float32) (p float32) {
	for _, v := range x {
		if abs(v) > abs(p) {
			p = v
		}
	}
	return p
}

func bounds(x []float32) (low, high float32) {
	low, high = x[0], x[0]
	for _, v := range x {
		if v < low {
			low = v
		}
		if v > high {
			high = v
		}
	}
	return low, high
}
