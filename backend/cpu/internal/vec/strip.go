package vec

import (
	"unsafe"

	"github.com/x448/float16"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/view"
)

// StripSide is the number of rows, and of columns, in a [Strip].
const StripSide = op.CacheBlock

// A Strip is a square of a Q8_0 cache: one block of a head, for each slot of a page.
type Strip struct {
	Scales [StripSide]float16.Float16
	Codes  [StripSide][StripSide]int8
}

// StripBytes is the size of a [Strip], which is whole cache lines.
const StripBytes = int(unsafe.Sizeof(Strip{}))

// A Scaling says how the blocks lie in a strip, and so which way strips adjoin.
type Scaling int

// The scalings.
const (
	ByColumn Scaling = iota // each strip is below the last, as with keys
	ByRow                   // each strip is to the right of the last, as with values
	scalings
)

// Quantize rounds up to a block of x into the i'th column or row of a strip, as
// [op.QuantizeCacheBlock] does. It overwrites codes.
func (k *Kernels) Quantize(s *Strip, by Scaling, i int, x []float32, codes *[StripSide]int32) {
	s.Scales[i] = float16.Fromfloat32(k.quantizeBlock(codes[:len(x)], x))
	clear(codes[len(x):])
	if by == ByRow {
		row := &s.Codes[i]
		for j, code := range codes {
			row[j] = int8(code)
		}
		return
	}
	for j, code := range codes {
		s.Codes[j][i] = int8(code)
	}
}

// Dequantize turns adjoining strips into F32 panels, which is exact, and uses the
// StripSide elements of dst after those as it likes. It prefetches as much as it reads
// from ahead strips further on, for which any value is safe.
func (k *Kernels) Dequantize(dst []float32, src []Strip, by Scaling, ahead int) {
	const square = StripSide * StripSide
	panelStride, stripStride := StripSide*k.PanelWidth, square
	if by == ByColumn {
		panelStride, stripStride = len(src)*panelStride, panelStride
	}
	spare := dst[len(src)*square:][:StripSide]
	k.dequantize[by](&dst[0], (*byte)(unsafe.Pointer(&src[0])), &spare[0], len(src), panelStride, stripStride, ahead*StripBytes)
}

func (k *Kernels) usePortableStrips() {
	k.quantizeBlock = op.QuantizeCacheBlock
	for by := range scalings {
		k.dequantize[by] = func(dst *float32, src *byte, spare *float32, strips, panelStride, stripStride, _ int) {
			panels, scales := unsafe.Slice(dst, strips*StripSide*StripSide), unsafe.Slice(spare, StripSide)
			for i, all := 0, view.As[Strip](unsafe.Slice(src, strips*StripBytes)); i < strips; i++ {
				F16.Widen(scales, view.Bytes(all[i].Scales[:]), 1)
				for r := range StripSide {
					for c, code := range &all[i].Codes[r] {
						scale := scales[c]
						if by == ByRow {
							scale = scales[r]
						}
						panels[i*stripStride+c/portableWidth*panelStride+r*portableWidth+c%portableWidth] = float32(code) * scale
					}
				}
			}
		}
	}
}
