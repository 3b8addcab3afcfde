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

// Runs returns the number of runs in a chunk.
func (in *Input) Runs() int { return ChunkQuads / in.Run }

// UnitAt is the offset of the unit in a token's chunk.
const UnitAt = Chunk

// ScaleAt returns the offset of a run's scale in a token's chunk.
func (in *Input) ScaleAt(run int) int {
	if in.Stepped {
		return UnitAt + 4 + 4*run
	}
	return Chunk + 4*run
}

// SumAt returns the offset of the i'th sum in a token's chunk.
func (in *Input) SumAt(i int) int { return in.ScaleAt(in.Runs()) + 4*i }

// BiasAt returns the offset of a run's bias in a token's chunk.
func (in *Input) BiasAt(run int) int { return in.SumAt(in.Sums) + 4*run }

// TokenBytes returns the size of a token's chunk.
func (in *Input) TokenBytes() int {
	if in.Bias != 0 {
		return in.BiasAt(in.Runs())
	}
	return in.BiasAt(0)
}

// GroupChunkBytes returns the size of one chunk of a whole group of tokens.
func (in *Input) GroupChunkBytes() int { return in.TokenGroup * in.TokenBytes() }

// Quantize is the portable quantizer. It writes the chunks of x to dst, as far
// apart as those of one token of a group are.
func (in *Input) Quantize(dst []byte, x []float32) {
	length := in.Run * Quad
	for c := range len(x) / Chunk {
		out := dst[c*in.GroupChunkBytes():][:in.TokenBytes()]
		var peaks [ChunkQuads]float32
		for r := range in.Runs() {
			peaks[r] = in.peak(x[c*Chunk+r*length:][:length])
		}
		if in.Stepped {
			in.putSteps(out, peaks[:in.Runs()])
		}
		var sums [ChunkQuads]float32
		for r, peak := range peaks[:in.Runs()] {
			values, codes := x[c*Chunk+r*length:][:length], out[r*length:][:length]
			scale, inverse := peak/MaxCode, MaxCode/max(peak, LeastPeak)
			for i, v := range values {
				codes[i] = byte(int8(math.RoundToEven(float64(v * inverse))))
			}
			if !in.Stepped {
				binary.LittleEndian.PutUint32(out[in.ScaleAt(r):], math.Float32bits(scale))
			}
			low, high := pairSums(codes)
			sums[r*in.Sums/in.Runs()] += float32(scale * float32(low+high)) // rounded, never fused
			if in.Bias != 0 {
				binary.LittleEndian.PutUint32(out[in.BiasAt(r):], in.bias(low, high))
			}
		}
		for i, sum := range sums[:in.Sums] {
			binary.LittleEndian.PutUint32(out[in.SumAt(i):], math.Float32bits(sum))
		}
	}
}

// peak returns the value that is to have the code MaxCode. It is a NaN if x has one.
func (in *Input) peak(x []float32) (peak float32) {
	for _, v := range x {
		peak = max(peak, abs(v))
	}
	for i := 0; in.Narrow && i < len(x); i += 2 {
		other := i ^ Quad // the pair that shares a 16-bit sum with this one
		run := (abs(x[i]) + abs(x[i+1])) + (abs(x[other]) + abs(x[other+1]))
		peak = max(peak, abs(x[i]+x[i+1]), run*RunWeight)
	}
	return peak
}

// putSteps writes a Stepped chunk's unit and scales, and rounds its peaks up to them.
func (in *Input) putSteps(chunk []byte, peaks []float32) {
	step := max(slices.Max(peaks), LeastPeak*Steps) / Steps
	binary.LittleEndian.PutUint32(chunk[UnitAt:], math.Float32bits(step/MaxCode))
	for r, peak := range peaks {
		steps := float32(math.Ceil(float64(peak / step)))
		binary.LittleEndian.PutUint32(chunk[in.ScaleAt(r):], 0x00010001*uint32(steps))
		peaks[r] = steps * step
	}
}

// scale returns that of a run in a token's chunk.
func (in *Input) scale(chunk []byte, run int) float32 {
	if in.Stepped {
		return float32(binary.LittleEndian.Uint16(chunk[in.ScaleAt(run):])) * float(chunk[UnitAt:])
	}
	return float(chunk[in.ScaleAt(run):])
}

func float(b []byte) float32 { return math.Float32frombits(binary.LittleEndian.Uint32(b)) }

func abs(x float32) float32 { return float32(math.Abs(float64(x))) }

func (in *Input) bias(low, high int) uint32 {
	if in.Pairs {
		return uint32(uint16(-in.Bias*low)) | uint32(-in.Bias*high)<<16
	}
	return uint32(-in.Bias * (low + high))
}

// pairSums adds up the first two signed bytes of each quad, and the last two.
func pairSums(codes []byte) (low, high int) {
	for ; len(codes) >= Quad; codes = codes[Quad:] {
		low += int(int8(codes[0])) + int(int8(codes[1]))
		high += int(int8(codes[2])) + int(int8(codes[3]))
	}
	return low, high
}
