package images

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/draw"
	"image/gif"
	"image/jpeg"
	"image/png"
	"io"
	"os"
	"slices"

	"golang.org/x/image/webp"

	"github.com/heddle/heddle/llm/internal/picture"
)

// MaxPixels is the most pixels in an image, and MaxSide the most along one side.
// Package llm holds every image to them.
const MaxPixels, MaxSide = picture.MaxPixels, picture.MaxSide

// MaxBytes is the size of the largest file.
const MaxBytes = 1 << 30

type format struct {
	name, magic string
	measure     func(io.Reader) (image.Config, error)
	decode      func(file []byte) (image.Image, error)
	exif        func(file []byte) []byte
}

var formats = []format{
	{"PNG", "\x89PNG", png.DecodeConfig, onBytes(png.Decode), exifOfPNG},
	{"JPEG", "\xff\xd8", jpeg.DecodeConfig, onBytes(jpeg.Decode), exifOfJPEG},
	{"WebP", "RIFF", webp.DecodeConfig, decodeWebP, exifOfWebP},
	{"GIF", "GIF8", gif.DecodeConfig, onBytes(gif.Decode), func([]byte) []byte { return nil }},
}

func onBytes(decode func(io.Reader) (image.Image, error)) func([]byte) (image.Image, error) {
	return func(file []byte) (image.Image, error) { return decode(bytes.NewReader(file)) }
}

// A header is what a file says before its pixels.
type header struct {
	format
	stored image.Point
	orientation
}

func readHeader(data []byte) (h header, err error) {
	i := slices.IndexFunc(formats, func(f format) bool { return bytes.HasPrefix(data, []byte(f.magic)) })
	switch {
	case len(data) > MaxBytes:
		return h, fmt.Errorf("the image is over the limit of %d bytes", MaxBytes)
	case i < 0:
		return h, errors.New("the image is not a PNG, JPEG, WebP or GIF file")
	}
	h.format = formats[i]
	config, err := h.measure(bytes.NewReader(data))
	if err != nil {
		return h, h.blame(err)
	}
	h.stored, h.orientation = image.Pt(config.Width, config.Height), readOrientation(h.exif(data))
	return h, picture.Check(h.stored)
}

func (f format) blame(err error) error {
	return fmt.Errorf("the %s image cannot be read: %w", f.name, err)
}

// Size returns the size of what [Decode] would, without decoding any pixel.
func Size(data []byte) (image.Point, error) {
	h, err := readHeader(data)
	return h.turn(h.stored), err
}

// Decode returns an image as a viewer shows it on white: upright, opaque, and in
// 8-bit RGB. Of an animated PNG or GIF it is the first frame. The format is known by
// the content, and colour profiles are not applied.
func Decode(data []byte) (image.Image, error) {
	h, err := readHeader(data)
	if err != nil {
		return nil, err
	}
	decoded, err := h.decode(data)
	if err != nil {
		return nil, h.blame(err)
	}
	if whole := (image.Rectangle{Max: h.stored}); decoded.Bounds() != whole { // a GIF's frame may be smaller
		canvas := image.NewRGBA(whole)
		draw.Draw(canvas, whole, decoded, image.Point{}, draw.Src)
		decoded = canvas
	}
	return h.upright(picture.Flatten(decoded)), nil
}

// Read is like [Decode] for all that r holds.
func Read(r io.Reader) (image.Image, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxBytes+1))
	if err != nil {
		return nil, err
	}
	return Decode(data)
}

// ReadFile is like [Decode] for the file at a path.
func ReadFile(path string) (image.Image, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	decoded, err := Read(file)
	if _, named := errors.AsType[*os.PathError](err); err != nil && !named {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return decoded, err
}
