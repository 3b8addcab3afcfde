// Package picture turns any image into the opaque 8-bit pixels that projectors were
// trained on. It decodes no file, so that package llm carries no decoder.
package picture

import (
	"fmt"
	"image"
	"image/color"
	"sync"
)

// The limits on an image. A 64-megapixel photograph is within them.
const MaxPixels, MaxSide = 1 << 26, 1<<16 - 1

// Check refuses a size that is empty or over the limits.
func Check(size image.Point) error {
	switch {
	case size.X < 1 || size.Y < 1:
		return fmt.Errorf("the image is empty, at %d×%d pixels", size.X, size.Y)
	case max(size.X, size.Y) > MaxSide || int64(size.X)*int64(size.Y) > MaxPixels:
		return fmt.Errorf("the image has %d×%d pixels, over the limit of %d in all or %d on a side", size.X, size.Y, MaxPixels, MaxSide)
	}
	return nil
}

// RGB is an image of three bytes a pixel, row after row.
type RGB struct {
	Pix  []uint8
	Size image.Point
}

func NewRGB(size image.Point) *RGB { return &RGB{make([]uint8, 3*size.X*size.Y), size} }

// Row returns the bytes of a row, and Pixel those of one pixel.
func (p *RGB) Row(y int) []uint8      { return p.Pix[3*p.Size.X*y:][:3*p.Size.X] }
func (p *RGB) Pixel(x, y int) []uint8 { return p.Row(y)[3*x:][:3] }

func (p *RGB) ColorModel() color.Model { return color.RGBAModel }
func (p *RGB) Bounds() image.Rectangle { return image.Rectangle{Max: p.Size} }

func (p *RGB) At(x, y int) color.Color {
	if !image.Pt(x, y).In(p.Bounds()) {
		return color.RGBA{}
	}
	c := p.Pixel(x, y)
	return color.RGBA{c[0], c[1], c[2], 0xff}
}

// A File is an image that is decoded only if its pixels are needed. Its bytes
// identify it, so one that a model has seen is not decoded again.
type File struct {
	Data   []byte
	Size   image.Point
	Decode func([]byte) (image.Image, error)

	once    sync.Once
	decoded image.Image // only for At
}

func (f *File) ColorModel() color.Model { return color.RGBAModel }
func (f *File) Bounds() image.Rectangle { return image.Rectangle{Max: f.Size} }

func (f *File) At(x, y int) color.Color {
	if f.once.Do(func() { f.decoded, _ = f.Decode(f.Data) }); f.decoded == nil {
		return color.RGBA{}
	}
	return f.decoded.At(x, y)
}
