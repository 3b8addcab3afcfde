package packed

import (
	"encoding/binary"
	"math"
	"slices"
)

const (
	// LeastPeak keeps the reciprocal of a run's scale finite.
	LeastPeak = 1e-36

	// RunWeight turns the magnitudes in a narrow run into a peak. Rounding may
	// add a half to each of the four.
	RunWeight = MaxCode / (MaxRun - 2.0)
)

// Quantize is the portable quantizer. It writes the chunks of x to dst, as far
// apart as those of one token of a group are.
func (l *Layout) Quantize(dst []byte, x []float32) {
	length := l.Run * Quad
	for c := range len(x) / Chunk {
		out := dst[c*l.GroupChunkBytes():][:l.TokenBytes()]
		var peaks [ChunkQuads]float32
		for r := range l.Runs() {
			peaks[r] = l.peak(x[c*Chunk+r*length:][:length])
		}
		if l.Stepped {
			l.putSteps(out, peaks[:l.Runs()])
		}
		var sum float32
		for r, peak := range peaks[:l.Runs()] {
			in, codes := x[c*Chunk+r*length:][:length], out[r*length:][:length]
			scale, inverse := peak/MaxCode, MaxCode/max(peak, LeastPeak)
			for i, v := range in {
				codes[i] = byte(int8(math.RoundToEven(float64(v * inverse))))
			}
			if !l.Stepped {
				binary.LittleEndian.PutUint32(out[l.ScaleAt(r):], math.Float32bits(scale))
			}
			low, high := pairSums(codes)
			sum += float32(scale * float32(low+high)) // rounded, never fused
			if l.Biased {
				binary.LittleEndian.PutUint32(out[l.BiasAt(r):], l.bias(low, high))
			}
		}
		if l.HasMin {
			binary.LittleEndian.PutUint32(out[l.SumAt():], math.Float32bits(sum))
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

// putSteps writes a Stepped chunk's unit and scales, and rounds its peaks up to them.
func (l *Layout) putSteps(chunk []byte, peaks []float32) {
	step := max(slices.Max(peaks), LeastPeak*Steps) / Steps
	binary.LittleEndian.PutUint32(chunk[UnitAt:], math.Float32bits(step/MaxCode))
	for r, peak := range peaks {
		steps := float32(math.Ceil(float64(peak / step)))
		binary.LittleEndian.PutUint32(chunk[l.ScaleAt(r):], 0x00010001*uint32(steps))
		peaks[r] = steps * step
	}
}

// scale returns that of a run in a token's chunk.
func (l *Layout) scale(chunk []byte, run int) float32 {
	if l.Stepped {
		return float32(binary.LittleEndian.Uint16(chunk[l.ScaleAt(run):])) * float(chunk[UnitAt:])
	}
	return float(chunk[l.ScaleAt(run):])
}

func abs(x float32) float32 { return float32(math.Abs(float64(x))) }

func (l *Layout) bias(low, high int) uint32 {
	if l.Pairs {
		return uint32(uint16(-l.Zero*low)) | uint32(-l.Zero*high)<<16
	}
	return uint32(-l.Zero * (low + high))
}

// pairSums adds up the first two signed bytes of each quad, and the last two.
func pairSums(codes []byte) (low, high int) {
	for ; len(codes) >= Quad; codes = codes[Quad:] {
		low += int(int8(codes[0])) + int(int8(codes[1]))
		high += int(int8(codes[2])) + int(int8(codes[3]))
	}
	return low, high
}
