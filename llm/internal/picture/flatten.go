package picture

import (
	"image"
	"image/color"
)

// Flatten returns an image as it looks on white. The result may be the image itself.
func Flatten(source image.Image) *RGB {
	switch source := source.(type) {
	case *RGB:
		return source
	case *image.YCbCr:
		return fromYCbCr(source)
	case *image.NYCbCrA:
		flat, origin := fromYCbCr(&source.YCbCr), source.Rect.Min
		for y := range flat.Size.Y {
			alpha, row := source.A[source.AOffset(origin.X, origin.Y+y):], flat.Row(y)
			for i, c := range row {
				row[i] = uint8(0xff - (int(0xff-c)*int(alpha[i/3])+0x7f)/0xff)
			}
		}
		return flat
	}
	at := func(x, y int) color.RGBA64 { return color.RGBA64Model.Convert(source.At(x, y)).(color.RGBA64) }
	if fast, ok := source.(image.RGBA64Image); ok {
		at = fast.RGBA64At
	}
	bounds := source.Bounds()
	flat := NewRGB(bounds.Size())
	for y := range flat.Size.Y {
		row := flat.Row(y)
		for x := range flat.Size.X {
			c := at(bounds.Min.X+x, bounds.Min.Y+y)
			row[3*x], row[3*x+1], row[3*x+2] = onWhite(c.R, c.A), onWhite(c.G, c.A), onWhite(c.B, c.A)
		}
	}
	return flat
}

func onWhite(premultiplied, alpha uint16) uint8 {
	return clamp((int32(premultiplied) + 0xffff - int32(alpha) + 0x80) / 0x101)
}

func clamp(value int32) uint8 { return uint8(min(max(value, 0), 0xff)) }

// fromYCbCr interpolates chroma that has half the resolution, as libjpeg and libwebp
// do. Package image repeats it, which leaves steps along coloured edges.
func fromYCbCr(source *image.YCbCr) *RGB {
	ratio, r := source.SubsampleRatio, source.Rect
	halfWidth := ratio == image.YCbCrSubsampleRatio420 || ratio == image.YCbCrSubsampleRatio422
	halfHeight := ratio == image.YCbCrSubsampleRatio420 || ratio == image.YCbCrSubsampleRatio440
	// beside returns a pixel of the second nearest chroma sample.
	beside := func(i, start, end int, halved bool) int {
		if !halved {
			return i
		}
		return min(max(i+2*(i&1)-1, start), end-1)
	}
	flat := NewRGB(r.Size())
	columns := make([][2]int, flat.Size.X)
	for i := range columns {
		x := r.Min.X + i
		columns[i] = [2]int{source.COffset(x, r.Min.Y), source.COffset(beside(x, r.Min.X, r.Max.X, halfWidth), r.Min.Y)}
	}
	for y := r.Min.Y; y < r.Max.Y; y++ {
		near, far := source.COffset(r.Min.X, y), source.COffset(r.Min.X, beside(y, r.Min.Y, r.Max.Y, halfHeight))
		luma, row := source.Y[source.YOffset(r.Min.X, y):], flat.Row(y-r.Min.Y)
		for x, c := range columns {
			chroma := func(plane []uint8) int32 {
				sum := 9*int32(plane[near+c[0]]) + 3*int32(plane[near+c[1]]) + 3*int32(plane[far+c[0]]) + int32(plane[far+c[1]])
				return (sum+8-int32(x&1))>>4 - 0x80 // ties round up and down in turn
			}
			// JFIF's coefficients, in 16 fractional bits.
			l, cb, cr := int32(luma[x])<<16+1<<15, chroma(source.Cb), chroma(source.Cr)
			row[3*x], row[3*x+1], row[3*x+2] = clamp((l+91881*cr)>>16), clamp((l-22554*cb-46802*cr)>>16), clamp((l+116130*cb)>>16)
		}
	}
	return flat
}
