package vec

import (
	"math"
	"unsafe"
)

func (k *Kernels) usePortableImages() {
	for kind := range windowKinds {
		k.windows[kind] = portableWindow(kind)
	}
	k.finish = func(dst, x, residual *float32, dstStride, xStride, residualStride, pixels int, scale, shift []float32, floor float32) {
		n := len(scale)
		to, from, extra := matrixAt(dst, dstStride, pixels, n), matrixAt(x, xStride, pixels, n), matrixAt(residual, residualStride, pixels, n)
		for pixel := range pixels {
			dst, residual := to.Row(pixel, n), extra.Row(pixel, n)
			for i, e := range from.Row(pixel, n) {
				dst[i] = max(float32(e*scale[i])+shift[i]+residual[i], floor)
			}
		}
	}
	for _, w := range []Winograd{2, 4} {
		_, inputTransform, outputTransform := w.matrices()
		k.inputTransform[w], k.outputTransform[w] = portableTransform(inputTransform), portableTransform(outputTransform)
	}
	_, inputTransform, outputTransform := Winograd(4).matrices()
	k.signalInputTransform, k.signalOutputTransform = portableSignalTransform(inputTransform), portableSignalTransform(outputTransform)
}

// past returns n elements that begin some bytes after p.
func past(p *float32, bytes, n int) []float32 {
	return unsafe.Slice((*float32)(unsafe.Add(unsafe.Pointer(p), bytes)), n)
}

func portableWindow(kind WindowKind) window {
	return func(dst, x, weights *float32, pixels, channels, rows, columns, pixelStep, rowStep, columnStep, weightRowStep int) {
		for pixel := range pixels {
			total := past(dst, 4*pixel*channels, channels)
			for c := range total {
				if total[c] = 0; kind == WindowMax {
					total[c] = float32(math.Inf(-1))
				}
			}
			for tap := range rows * columns {
				row, column := tap/columns, tap%columns
				for c, e := range past(x, pixel*pixelStep+row*rowStep+column*columnStep, channels) {
					switch kind {
					case WindowWeighted:
						total[c] += e * past(weights, row*weightRowStep+4*column*channels, channels)[c]
					case WindowSum:
						total[c] += e
					default:
						total[c] = max(total[c], e)
					}
				}
			}
		}
	}
}

func portableTransform(m linear) transform {
	return func(dst, src *float32, dstRow, dstColumn, srcRow, srcColumn, channels int) (alarm float32) {
		to := unsafe.Slice(dst, (len(m)-1)*(dstRow+dstColumn)+channels)
		from := unsafe.Slice(src, (len(m[0])-1)*(srcRow+srcColumn)+channels)
		for c := range channels {
			alarm += m.bothAxes(Pixels{to[c:], dstRow, dstColumn}, Pixels{from[c:], srcRow, srcColumn})
		}
		return alarm
	}
}

func portableSignalTransform(m linear) signalTransform {
	return func(dst, src *float32, dstRow, dstColumn, srcRow, srcColumn, rows, channels int) (alarm float32) {
		to := unsafe.Slice(dst, (rows-1)*dstRow+(len(m)-1)*dstColumn+channels)
		from := unsafe.Slice(src, (rows-1)*srcRow+(len(m[0])-1)*srcColumn+channels)
		for row := range rows {
			for c := range channels {
				alarm += m.oneAxis(to[row*dstRow+c:], dstColumn, from[row*srcRow+c:], srcColumn)
			}
		}
		return alarm
	}
}
