package driver

import (
	"unsafe"

	"github.com/heddle/heddle/backend/internal/gpu/launch"
)

// The size and the alignment of a CUtensorMap, and the enumerators that describe a [launch.Tiled].
const (
	tensorMapBytes, tensorMapAlignment = 128, 64

	tensorMapHalves, tensorMapSwizzle128, tensorMapFetch128 = 6, 3, 2
)

// TensorMap returns the bytes that describe a matrix to Hopper's copy engine.
func (c *Context) TensorMap(m launch.Tiled) ([]byte, error) {
	const halfBytes, lineHalves = 2, 64
	var table struct {
		Encode function `cuda:"cuTensorMapEncodeTiled"`
	}
	if err := bind("cuda", &table, c.driver.library); err != nil {
		return nil, err
	}
	room := make([]byte, tensorMapBytes+tensorMapAlignment)
	encoded := room[-uintptr(unsafe.Pointer(&room[0]))%tensorMapAlignment:][:tensorMapBytes]
	sizes, pitch := [2]uint64{uint64(m.Columns), uint64(m.Rows)}, uint64(m.Columns*halfBytes)
	box, steps := [2]uint32{lineHalves, uint32(m.TileRows)}, [2]uint32{1, 1}
	return encoded, c.call(&table.Encode, uintptr(unsafe.Pointer(&encoded[0])), tensorMapHalves, uintptr(len(sizes)), uintptr(m.Data),
		uintptr(unsafe.Pointer(&sizes)), uintptr(unsafe.Pointer(&pitch)), uintptr(unsafe.Pointer(&box)), uintptr(unsafe.Pointer(&steps)),
		0, tensorMapSwizzle128, tensorMapFetch128, 0)
}
