package packed

import (
	"encoding/binary"
	"math"
)

const (
	// LeastPeak keeps the reciprocal of a block's scale finite.
	LeastPeak = 1e-36

	// RunWeight turns the magnitudes in a narrow run into a peak. Rounding may
	// add a half to each of the four.
	RunWeight = MaxCode / (MaxRun - 2.0)
)

// Quantize is the portable quantizer. It writes the blocks of x to dst, as far
// apart as those of one token of a group are.
func (l *Layout) Quantize(dst []byte, x []float32) {
	size := l.Size()
	for b := range len(x) / size {
		in, out := x[b*size:][:size], dst[b*l.GroupBytes():][:l.TokenBytes()]
		peak := l.peak(in)
		inverse := MaxCode / max(peak, LeastPeak)
		for i, v := range in {
			out[i] = byte(int8(math.RoundToEven(float64(v * inverse))))
		}
		binary.LittleEndian.PutUint32(out[l.ScaleAt():], math.Float32bits(peak/MaxCode))
		if l.HasMin {
			l.putSums(out[l.SumsAt():], out[:size])
		}
		if l.Biased {
			l.putBiases(out[l.BiasesAt():], out[:size])
		}
	}
}

// peak returns the value that is to have the code MaxCode. It is a NaN if x has one.
func (l *Layout) peak(x []float32) (peak float32) {
	for _, v := range x {
		peak = max(peak, abs(v))
	}
	for i := 0; l.Narrow && i < len(x); i += 2 {
		other := i ^ Quad // the pair that shares a 16-bit sum with this one
		run := (abs(x[i]) + abs(x[i+1])) + (abs(x[other]) + abs(x[other+1]))
		peak = max(peak, abs(x[i]+x[i+1]), run*RunWeight)
	}
	return peak
}

func abs(x float32) float32 { return float32(math.Abs(float64(x))) }

func (l *Layout) putSums(dst, codes []byte) {
	for g := range l.Groups() {
		low, high := pairSums(codes[g*l.Group:][:l.Group])
		if l.Grouped() {
			binary.LittleEndian.PutUint16(dst[2*g:], uint16(low+high))
		} else {
			binary.LittleEndian.PutUint32(dst, math.Float32bits(float32(low+high)))
		}
	}
}

func (l *Layout) putBiases(dst, codes []byte) {
	length := l.Run * Quad
	for r := range len(codes) / length {
		low, high := pairSums(codes[r*length:][:length])
		bias := uint32(-l.Zero * (low + high))
		if l.Pairs {
			bias = uint32(uint16(-l.Zero*low)) | uint32(-l.Zero*high)<<16
		}
		binary.LittleEndian.PutUint32(dst[4*r:], bias)
	}
}

// pairSums adds up the first two signed bytes of each quad, and the last two.
func pairSums(codes []byte) (low, high int) {
	for ; len(codes) >= Quad; codes = codes[Quad:] {
		low += int(int8(codes[0])) + int(int8(codes[1]))
		high += int(int8(codes[2])) + int(int8(codes[3]))
	}
	return low, high
}
