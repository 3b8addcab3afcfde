package images

import (
	"bytes"
	"encoding/binary"
	"errors"
	"image"
	"math"

	"golang.org/x/image/webp"
)

func decodeWebP(data []byte) (image.Image, error) {
	if webpChunk(data, "ANIM") != nil {
		return nil, errors.New("it is animated, which is not supported")
	}
	decoded, err := webp.Decode(bytes.NewReader(data))
	switch decoded := decoded.(type) {
	case *image.YCbCr:
		widenRange(decoded)
	case *image.NYCbCrA:
		widenRange(&decoded.YCbCr)
	}
	return decoded, err
}

// widenRange turns video's range, in which WebP keeps luma from 16 to 235 and chroma
// from 16 to 240, into the full one that an [image.YCbCr] stands for.
func widenRange(m *image.YCbCr) {
	stretch := func(plane []uint8, from, to, factor float64) {
		var table [256]uint8
		for i := range table {
			table[i] = uint8(min(max(math.Round((float64(i)-from)*factor+to), 0), 255))
		}
		for i, value := range plane {
			plane[i] = table[value]
		}
	}
	stretch(m.Y, 16, 0, 255.0/219)
	stretch(m.Cb, 128, 128, 255.0/224)
	stretch(m.Cr, 128, 128, 255.0/224)
}

// webpChunk returns the contents of a file's first chunk of a kind, or nil.
func webpChunk(file []byte, kind string) []byte {
	for rest := after(file, 12); len(rest) >= 8; {
		size := uint64(binary.LittleEndian.Uint32(rest[4:]))
		if string(rest[:4]) == kind {
			return upTo(rest[8:], size)
		}
		rest = after(rest, 8+size+size%2)
	}
	return nil
}
