package vec

import (
	"math"
	"unsafe"

	"github.com/x448/float16"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/view"
)

// usePortable installs the twins in plain Go, which say what each kernel does.
func (k *Kernels) usePortable() {
	k.usePortableMaps()
	k.usePortableRows()
	k.usePortableMoves()
	k.usePortableTiles()
	k.usePortableRounded()
	k.usePortableImages()
	k.usePortableStrips()
	k.delta, k.scan = portableDelta, portableScan
}

func (k *Kernels) usePortableRows() {
	k.sum = func(x []float32) float32 {
		sum := 0.0
		for _, e := range x {
			sum += float64(e)
		}
		return float32(sum)
	}
	k.greatest = func(x []float32) float32 {
		greatest := float32(math.Inf(-1))
		for _, e := range x {
			greatest = max(greatest, e)
		}
		return greatest
	}
	k.least = func(x []float32) float32 {
		least := float32(math.Inf(1))
		for _, e := range x {
			least = min(least, e)
		}
		return least
	}
	k.squares = func(x []float32, centre float32) float32 { return float32(wideSquares(x, centre)) }
	k.dot = func(x, y []float32) float32 {
		sum := 0.0
		for i, e := range x {
			sum += float64(e) * float64(y[i])
		}
		return float32(sum)
	}
	k.expSum = func(dst, x []float32, greatest float32) float32 {
		sum := 0.0
		for i, e := range x {
			weight := math.Exp(float64(e - greatest))
			dst[i], sum = float32(weight), sum+weight
		}
		return float32(sum)
	}
	k.affine = func(dst, x []float32, centre, scale, shift float32) {
		for i, e := range x {
			dst[i] = (e-centre)*scale + shift
		}
	}
	k.scaleRows = func(dst, x *float32, scales []float32, dstStride, xStride, columns int) {
		to, from := matrixAt(dst, dstStride, len(scales), columns), matrixAt(x, xStride, len(scales), columns)
		for row, scale := range scales {
			for i, e := range from.Row(row, columns) {
				to.Data[row*dstStride+i] = e * scale
			}
		}
	}
	k.weigh = func(dst, x, weight []float32, scale float32) {
		for i, e := range x {
			dst[i] = e * scale * weight[i]
		}
	}
	k.mulAdd = func(dst, x, y, z []float32) {
		for i, e := range x {
			dst[i] = e*y[i] + z[i]
		}
	}
	k.mix = func(dst, x, y []float32, xShare, yShare float32) {
		for i, e := range x {
			dst[i] = e*xShare + y[i]*yShare
		}
	}
	rotate := func(dst, x, cosSin []float32, a, b int) {
		dst[a], dst[b] = x[a]*cosSin[a]-x[b]*cosSin[b], x[b]*cosSin[a]+x[a]*cosSin[b]
	}
	k.rotatePairs = func(dst, x, cosSin []float32) {
		for i := range len(cosSin) / 2 {
			rotate(dst, x, cosSin, 2*i, 2*i+1)
		}
	}
	k.rotateHalves = func(dst, x, cosSin []float32) {
		for i := range len(cosSin) / 2 {
			rotate(dst, x, cosSin, i, i+len(cosSin)/2)
		}
	}
}

func wideSquares(x []float32, centre float32) (sum float64) {
	for _, e := range x {
		offset := float64(e) - float64(centre)
		sum += offset * offset
	}
	return sum
}

func (k *Kernels) usePortableMoves() {
	k.fill = func(dst []float32, x float32) {
		for i := range dst {
			dst[i] = x
		}
	}
	k.pick = func(dst, x []float32, indices []int32) {
		for i, index := range indices {
			dst[i] = x[min(uint(uint32(index)), uint(len(x)-1))]
		}
	}
	k.widen = func(dst *float32, src *uint16, panelRows int) {
		F16.Widen(unsafe.Slice(dst, panelRows*portableWidth), view.Bytes(unsafe.Slice(src, panelRows*portableWidth)), 1)
	}
	k.narrow = func(dst []uint16, x []float32) {
		for i, e := range x {
			dst[i] = float16.Fromfloat32(min(max(e, -op.MaxHalf), op.MaxHalf)).Bits()
		}
	}
	for _, f := range []op.Func{op.Add, op.Mul} {
		k.blocks[f] = func(dst, x, y *float32, dstStride, xStride, yStride, rows, columns int) {
			to, left, right := matrixAt(dst, dstStride, rows, columns), matrixAt(x, xStride, rows, columns), matrixAt(y, yStride, rows, columns)
			for row := range rows {
				k.Binary(f, to.Row(row, columns), left.Row(row, columns), right.Row(row, columns))
			}
		}
	}
	k.copyRows = func(dst, src *float32, dstStride, srcStride, rows, columns int) {
		to, from := matrixAt(dst, dstStride, rows, columns), matrixAt(src, srcStride, rows, columns)
		for row := range rows {
			copy(to.Row(row, columns), from.Row(row, columns))
		}
	}
	k.transpose = func(dst, src *float32, dstStride, srcStride, squares int) {
		columns := squares * square
		transposeElements(matrixAt(dst, dstStride, columns, square), matrixAt(src, srcStride, square, columns), square, columns)
	}
}

// matrixAt undoes [Matrix.corner].
func matrixAt(corner *float32, stride, rows, columns int) Matrix {
	return Matrix{unsafe.Slice(corner, (rows-1)*stride+columns), stride}
}

func transposeElements(dst, src Matrix, rows, columns int) {
	if rows > columns { // the longer loop goes inside
		for column := range columns {
			to, from := dst.Row(column, rows), column
			for row := range to {
				to[row], from = src.Data[from], from+src.Stride
			}
		}
		return
	}
	for row := range rows {
		to := row
		for _, e := range src.Row(row, columns) {
			dst.Data[to], to = e, to+dst.Stride
		}
	}
}
