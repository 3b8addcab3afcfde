package images

import (
	"bytes"
	"encoding/binary"
	"image"

	"github.com/heddle/heddle/llm/internal/picture"
)

// An orientation says where an upright image's pixel is stored: its coordinates may be
// swapped, and then each counted from the far edge.
type orientation struct{ swap, flipX, flipY bool }

// orientations go by the value of EXIF's tag.
var orientations = map[uint16]orientation{
	2: {flipX: true}, 3: {flipX: true, flipY: true}, 4: {flipY: true},
	5: {swap: true}, 6: {swap: true, flipY: true}, 7: {swap: true, flipX: true, flipY: true}, 8: {swap: true, flipX: true},
}

func (o orientation) turn(p image.Point) image.Point {
	if o.swap {
		return image.Pt(p.Y, p.X)
	}
	return p
}

func (o orientation) upright(stored *picture.RGB) *picture.RGB {
	if o == (orientation{}) {
		return stored
	}
	out := picture.NewRGB(o.turn(stored.Size))
	for y := range out.Size.Y {
		for x := range out.Size.X {
			at := o.turn(image.Pt(x, y))
			if o.flipX {
				at.X = stored.Size.X - 1 - at.X
			}
			if o.flipY {
				at.Y = stored.Size.Y - 1 - at.Y
			}
			*(*[3]uint8)(out.Pixel(x, y)) = [3]uint8(stored.Pixel(at.X, at.Y))
		}
	}
	return out
}

// exifMark precedes the data in a JPEG file. Some writers keep it in the other formats too.
var exifMark = []byte("Exif\x00\x00")

// readOrientation looks in the first directory of EXIF data, which is laid out as TIFF.
// Damaged data leaves an image as it is stored, as it does in viewers.
func readOrientation(exif []byte) orientation {
	const tag, entrySize, long = 0x0112, 12, 4
	if exif = bytes.TrimPrefix(exif, exifMark); len(exif) < 8 {
		return orientation{}
	}
	var order binary.ByteOrder = binary.BigEndian
	if string(exif[:2]) == "II" {
		order = binary.LittleEndian
	}
	directory := after(exif, uint64(order.Uint32(exif[4:])))
	if len(directory) < 2 {
		return orientation{}
	}
	for entry := upTo(directory[2:], entrySize*uint64(order.Uint16(directory))); len(entry) >= entrySize; entry = entry[entrySize:] {
		switch {
		case order.Uint16(entry) != tag:
		case order.Uint16(entry[2:]) == long:
			return orientations[uint16(order.Uint32(entry[8:]))]
		default:
			return orientations[order.Uint16(entry[8:])]
		}
	}
	return orientation{}
}

func exifOfJPEG(file []byte) []byte {
	const fill, app1, startOfScan = 0xff, 0xe1, 0xda
	for rest := after(file, 2); len(rest) >= 4 && rest[0] == fill && rest[1] != startOfScan; {
		if rest[1] == fill {
			rest = rest[1:]
			continue
		}
		size := uint64(binary.BigEndian.Uint16(rest[2:])) // with its own two bytes
		if segment := after(upTo(rest, 2+size), 4); rest[1] == app1 && bytes.HasPrefix(segment, exifMark) {
			return segment
		}
		rest = after(rest, 2+size)
	}
	return nil
}

func exifOfPNG(file []byte) []byte {
	for rest := after(file, 8); len(rest) >= 8; {
		size := uint64(binary.BigEndian.Uint32(rest))
		if string(rest[4:8]) == "eXIf" {
			return upTo(rest[8:], size)
		}
		rest = after(rest, 8+size+4) // a checksum ends it
	}
	return nil
}

func exifOfWebP(file []byte) []byte { return webpChunk(file, "EXIF") }

// after and upTo cut data at an offset, or at its end if that comes first.
func after(data []byte, offset uint64) []byte { return data[min(offset, uint64(len(data))):] }
func upTo(data []byte, offset uint64) []byte  { return data[:min(offset, uint64(len(data)))] }
