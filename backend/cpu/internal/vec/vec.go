// Package vec holds the CPU's floating-point kernels: each in generated assembly
// for AVX2, AVX-512 and NEON, and as a portable twin that defines it.
//
// A kernel works on one thread and allocates nothing. The methods check every
// length before assembly sees it, and panic like an index out of range. Unless
// a method says otherwise, dst sets the length and may be one of the operands.
// Integers travel in float32 slices, as their bits.
package vec

import (
	"sync"

	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/internal/op"
)

//go:generate go run -C ../_asm ./vec avx2 ../vec/kernels
//go:generate go run -C ../_asm ./vec avx512 ../vec/kernels
//go:generate go run -C ../_asm ./vec amx ../vec/kernels
//go:generate go run -C ../_asm ./vec neon ../vec/kernels

// Kernels are the kernels of one instruction set.
type Kernels struct {
	PanelWidth int // columns in a panel of a [Product]'s second operand
	TileRows   int // a Product is fastest on a multiple of this many rows

	floats, ints functions
	blocks       [op.NumFuncs]func(dst, x, y *float32, dstStride, xStride, yStride, rows, columns int)
	where        func(dst, condition, yes, no []float32)
	gateClamped  func(dst, gate, up []float32, slope, limit float32)

	sum, greatest, least func(x []float32) float32
	squares              func(x []float32, centre float32) float32
	dot                  func(x, y []float32) float32
	expSum               func(dst, x []float32, greatest float32) float32
	affine               func(dst, x []float32, centre, scale, shift float32)
	scaleRows            func(dst, x *float32, scales []float32, dstStride, xStride, columns int)
	weigh                func(dst, x, weight []float32, scale float32)
	mulAdd               func(dst, x, y, z []float32)
	mix                  func(dst, x, y []float32, xShare, yShare float32)

	rotatePairs, rotateHalves func(dst, x, cosSin []float32)

	delta func(state *float32, value, query, key []float32, decay, rate, overlap float32)
	scan  func(state *float32, y, x, b, c []float32, decay, step, skip float32)

	fill      func(dst []float32, x float32)
	narrow    func(dst []uint16, x []float32)
	widen     func(dst *float32, src *uint16, panelRows int)
	pick      func(dst, x []float32, indices []int32)
	copyRows  func(dst, src *float32, dstStride, srcStride, rows, columns int)
	transpose func(dst, src *float32, dstStride, srcStride, squares int)

	quantizeBlock func(codes []int32, x []float32) float32
	dequantize    [scalings]func(dst *float32, src *byte, spare *float32, strips, panelStride, stripStride, ahead int)

	tiles        [formats][maxTileRows][3]tile // by format, rows-1 and log₂ of the panels taken at once
	macroKernels [formats]macroKernel          // optional

	round          func(dst *uint16, src *float32, dstStride, srcStride, rows, columns int, scale float32)
	pair           [formats]func(dst, even, odd *byte, pairs, ahead int)
	multiplyPaired pairedKernel
	weighScores    func(scores, tails *float32, seen []uint32, stride, tailStride, rows int)

	windows                                     [windowKinds]window
	finish                                      func(dst, x, residual *float32, dstStride, xStride, residualStride, pixels int, scale, shift []float32, floor float32)
	inputTransform, outputTransform             [maxWinograd + 1]transform // by size
	signalInputTransform, signalOutputTransform signalTransform
}

// functions are the element-wise kernels for one type of operand.
type functions struct {
	unary  [op.NumFuncs]func(dst, x []float32)
	binary [op.NumFuncs]func(dst, x, y []float32)
}

var made sync.Map // of *Kernels, by level

// New returns the kernels of a level, which the machine must have. Callers share them.
func New(level isa.Level) *Kernels {
	if k, ok := made.Load(level); ok {
		return k.(*Kernels)
	}
	k := new(Kernels)
	k.usePortable()
	if level != isa.Generic {
		clear(k.tiles[:]) // they are for another width of panel
		k.useAssembly(level)
		for quarters, f := range []op.Func{op.Sin, op.Cos} {
			k.floats.unary[f] = k.forAnyAngle(k.floats.unary[f], uint64(quarters))
		}
	}
	made.Store(level, k)
	return k
}

// RoundUp returns the least multiple of unit that is no less than n.
func RoundUp(n, unit int) int { return (n + unit - 1) / unit * unit }
