package block

import (
	"encoding/binary"

	"github.com/x448/float16"
)

// Codes move eight at a time, as the bytes of a uint64. These masks keep
// the low bits of every byte.
const (
	low1 = 0x0101010101010101
	low2 = 3 * low1
	low4 = 15 * low1
)

func load64(b []byte, at int) uint64     { return binary.LittleEndian.Uint64(b[at : at+8]) }
func store64(b []byte, at int, v uint64) { binary.LittleEndian.PutUint64(b[at:at+8], v) }

func half(b []byte) float16.Float16       { return float16.Float16(binary.LittleEndian.Uint16(b)) }
func setHalf(b []byte, h float16.Float16) { binary.LittleEndian.PutUint16(b, uint16(h)) }

// spread moves bit i of b to the lowest bit of byte i.
func spread(b byte) uint64 {
	const diagonal = 0x8040201008040201
	return (uint64(b)*low1&diagonal + 0x7f*low1) >> 7 & low1
}

// collect is the inverse of spread. It ignores the other bits of each byte.
func collect(v uint64) byte {
	const antidiagonal = 0x0102040810204080
	return byte(v & low1 * antidiagonal >> 56)
}
