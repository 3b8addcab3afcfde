package vec

import (
	"math"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// Unary applies a function of one F32 operand, such as an activation.
func (k *Kernels) Unary(f op.Func, dst, x []float32) { k.floats.unary[f](dst, x[:len(dst)]) }

// Binary applies a function of two F32 operands.
func (k *Kernels) Binary(f op.Func, dst, x, y []float32) {
	k.floats.binary[f](dst, x[:len(dst)], y[:len(dst)])
}

// BinaryBlock is Binary, with Add or Mul, for a block of at least one element. An operand's stride may be 0.
func (k *Kernels) BinaryBlock(f op.Func, dst, x, y Matrix, rows, columns int) {
	k.blocks[f](dst.corner(rows, columns), x.corner(rows, columns), y.corner(rows, columns), dst.Stride, x.Stride, y.Stride, rows, columns)
}

// Map applies any function to operands of type t, and ignores those it does not take.
func (k *Kernels) Map(f op.Func, t tensor.Type, dst, x, y, z []float32) {
	table, n := &k.floats, len(dst)
	if t == tensor.I32 {
		table = &k.ints
	}
	switch {
	case f == op.Where:
		k.where(dst, x[:n], y[:n], z[:n])
	case table.binary[f] != nil:
		table.binary[f](dst, x[:n], y[:n])
	default:
		table.unary[f](dst, x[:n])
	}
}

// GateClamped applies [op.GateClamped].
func (k *Kernels) GateClamped(dst, gate, up []float32) {
	k.gateClamped(dst, gate[:len(dst)], up[:len(dst)], op.ClampedSlope, op.ClampedLimit)
}

// MulAdd sets dst to x × y + z.
func (k *Kernels) MulAdd(dst, x, y, z []float32) {
	k.mulAdd(dst, x[:len(dst)], y[:len(dst)], z[:len(dst)])
}

// Affine sets dst to (x - centre) × scale + shift.
func (k *Kernels) Affine(dst, x []float32, centre, scale, shift float32) {
	k.affine(dst, x[:len(dst)], centre, scale, shift)
}

// Scale sets dst to x × scale.
func (k *Kernels) Scale(dst, x []float32, scale float32) { k.Affine(dst, x, 0, scale, 0) }

// ScaleRows multiplies each of at least one row by its own scale.
func (k *Kernels) ScaleRows(dst, x Matrix, scales []float32, columns int) {
	k.scaleRows(dst.corner(len(scales), columns), x.corner(len(scales), columns), scales, dst.Stride, x.Stride, columns)
}

// Softcap sets dst to limit × tanh(x / limit).
func (k *Kernels) Softcap(dst, x []float32, limit float32) {
	k.Scale(dst, x, min(1/limit, math.MaxFloat32))
	k.Unary(op.Tanh, dst, dst)
	k.Scale(dst, dst, limit)
}

// Mix sets dst to x × xShare + y × yShare.
func (k *Kernels) Mix(dst, x, y []float32, xShare, yShare float32) {
	k.mix(dst, x[:len(dst)], y[:len(dst)], xShare, yShare)
}

// Rotate rotates the first len(cosSin) elements of x in pairs, and writes only those.
// Pair i is elements (2i, 2i+1), or with halves (i, i+len(cosSin)/2), and cosSin
// holds its cosine and its sine in those same two places.
func (k *Kernels) Rotate(dst, x, cosSin []float32, halves bool) {
	rotate := k.rotatePairs
	if halves {
		rotate = k.rotateHalves
	}
	rotate(dst[:len(cosSin)], x[:len(cosSin)], cosSin)
}
