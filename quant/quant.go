package quant

import (
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/x448/float16"

	"github.com/heddle/heddle/internal/block"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/tensor"
)

var floatTypes = []tensor.Type{tensor.F32, tensor.F16, tensor.BF16}

// Types returns the types that Dequantize reads, and that weights may have.
func Types() []tensor.Type {
	types := slices.Clone(floatTypes)
	for _, f := range block.Formats {
		types = append(types, f.Type)
	}
	return types
}

// Supported reports whether t is among Types.
func Supported(t tensor.Type) bool {
	return slices.Contains(floatTypes, t) || block.Of(t) != nil
}

// Writable reports whether Quantize can produce t. The other Types are only read.
func Writable(t tensor.Type) bool {
	f := block.Of(t)
	return slices.Contains(floatTypes, t) || f != nil && f.Writable()
}

// Dequantize decodes src, which holds exactly len(dst) elements of type t.
func Dequantize(t tensor.Type, dst []float32, src []byte) error {
	if err := check(t, len(dst), len(src)); err != nil {
		return err
	}
	switch t {
	case tensor.F32:
		copy(view.Bytes(dst), src)
	case tensor.F16:
		for i, h := range view.As[float16.Float16](src) {
			dst[i] = h.Float32()
		}
	case tensor.BF16:
		for i, h := range view.As[uint16](src) {
			dst[i] = math.Float32frombits(uint32(h) << 16)
		}
	default:
		return eachRun(t, dst, src, decode)
	}
	return nil
}

// Quantize encodes src into dst, which must have exactly the right size, as a
// type that is [Writable].
//
// The float types round to nearest, with ties to even. A block format fails on
// a value that is not finite, or that is too large for its F16 scales.
func Quantize(t tensor.Type, dst []byte, src []float32) error {
	if err := check(t, len(src), len(dst)); err != nil {
		return err
	}
	if !Writable(t) {
		return fmt.Errorf("type %v can be read but not written", t)
	}
	switch t {
	case tensor.F32:
		copy(dst, view.Bytes(src))
	case tensor.F16:
		out := view.As[float16.Float16](dst)
		for i, x := range src {
			out[i] = float16.Fromfloat32(x)
		}
	case tensor.BF16:
		out := view.As[uint16](dst)
		for i, x := range src {
			out[i] = toBF16(x)
		}
	default:
		return eachRun(t, src, dst, encode)
	}
	return nil
}

func check(t tensor.Type, elements, bytes int) error {
	switch {
	case !Supported(t):
		return fmt.Errorf("type %v is not supported", t)
	case elements%t.BlockSize() != 0:
		return fmt.Errorf("%d elements are not a multiple of %v's block of %d", elements, t, t.BlockSize())
	}
	if want := elements / t.BlockSize() * t.BlockBytes(); bytes != want {
		return fmt.Errorf("%d elements of %v take %d bytes, not %d", elements, t, want, bytes)
	}
	return nil
}

func toBF16(x float32) uint16 {
	bits := math.Float32bits(x)
	if math.IsNaN(float64(x)) {
		const quiet = 0x40 // the payload may lie wholly in the dropped bits
		return uint16(bits>>16) | quiet
	}
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}

// runLength elements are handled at a time, so that their planes stay in the L1 cache.
const runLength = 4096

var planePools = func() map[tensor.Type]*sync.Pool {
	pools := make(map[tensor.Type]*sync.Pool)
	for _, f := range block.Formats {
		pools[f.Type] = &sync.Pool{New: func() any { return f.NewPlanes(runLength) }}
	}
	return pools
}()

// eachRun calls do on matching pieces of values and blocks, with planes to work in.
func eachRun(t tensor.Type, values []float32, blocks []byte, do func(*block.Format, *block.Planes, []float32, []byte) error) error {
	f, planes := block.Of(t), planePools[t].Get().(*block.Planes)
	defer planePools[t].Put(planes)
	for run := range slices.Chunk(values, runLength) {
		size := len(run) / f.Size() * f.Bytes()
		if err := do(f, planes, run, blocks[:size]); err != nil {
			return err
		}
		blocks = blocks[size:]
	}
	return nil
}

func decode(f *block.Format, p *block.Planes, dst []float32, src []byte) error {
	f.Unpack(p, src)
	groups := f.Size() / f.Group
	for b := range len(dst) / f.Size() {
		d, dMin := p.D[b].Float32(), p.DMin[b].Float32()
		for g := b * groups; g < (b+1)*groups; g++ {
			// Every product is exact, so fused multiply-adds change nothing.
			step, offset := d*f.Scale(p.Scales[g]), dMin*float32(p.Mins[g])
			codes := p.Codes[g*f.Group:][:f.Group]
			out := dst[g*f.Group:][:len(codes)]
			for i, code := range codes {
				out[i] = step*float32(f.Level(code)) - offset
			}
		}
	}
	return nil
}

func encode(f *block.Format, p *block.Planes, src []float32, dst []byte) error {
	for _, x := range src {
		if !(abs(x) <= math.MaxFloat32) {
			return fmt.Errorf("%v cannot hold %v", f.Type, x)
		}
	}
	size, groups := f.Size(), f.Size()/f.Group
	for b := range len(src) / size {
		x, codes := src[b*size:][:size], p.Codes[b*size:][:size]
		scales, mins := p.Scales[b*groups:][:groups], p.Mins[b*groups:][:groups]
		switch {
		case f.Type == tensor.Q8_0:
			p.D[b] = roundBytes(codes, x)
		case f.ScaleBits == 0 && f.HasMin:
			p.D[b], p.DMin[b] = roundAffine(f, codes, x)
		case f.ScaleBits == 0:
			p.D[b] = roundCentred(f, codes, x)
		case f.HasMin:
			p.D[b], p.DMin[b] = fitAffine(f, codes, scales, mins, x)
		default:
			p.D[b] = fitCentred(f, codes, scales, x)
		}
		if !p.D[b].IsFinite() || !p.DMin[b].IsFinite() {
			return fmt.Errorf("%v cannot hold %v", f.Type, peak(x))
		}
	}
	f.Pack(dst, p)
	return nil
}
