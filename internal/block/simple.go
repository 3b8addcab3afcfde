package block

import "github.com/heddle/heddle/tensor"

// A Q8_0 block is D and 32 signed bytes; flipping the sign bit adds 128.
const (
	q8Bytes = 34
	signs   = 0x80 * low1
)

func unpackQ8(dst *Planes, src []byte) {
	for b := range len(src) / q8Bytes {
		in, codes := (*[q8Bytes]byte)(src[b*q8Bytes:]), (*[32]byte)(dst.Codes[b*32:])
		dst.D[b] = half(in[:])
		for i := 0; i <= 24; i += 8 {
			store64(codes[:], i, load64(in[2:], i)^signs)
		}
	}
}

func packQ8(dst []byte, src *Planes) {
	for b := range len(dst) / q8Bytes {
		out, codes := dst[b*q8Bytes:], src.Codes[b*32:]
		setHalf(out, src.D[b])
		for i := 0; i < 32; i += 8 {
			store64(out[2:], i, load64(codes, i)^signs)
		}
	}
}

// simple describes Q4_0, Q4_1, Q5_0 and Q5_1. A block is
//
//	D
//	DMin      if it has a minimum
//	4 bytes   if codes have five bits: bit i is the fifth bit of code i
//	16 bytes  byte i has code i in its low half and code i+16 in its high half
func simple(t tensor.Type, bits int, hasMin bool) *Format {
	f := &Format{Type: t, Bits: bits, Group: 32, Unit: 1, HasMin: hasMin}
	if !hasMin {
		f.Zero = 1 << (bits - 1)
	}
	size := t.BlockBytes()
	nibblesAt, fifthAt := size-16, size-20

	f.unpack = func(dst *Planes, src []byte) {
		for b := range len(src) / size {
			in, codes := src[b*size:][:size], (*[32]byte)(dst.Codes[b*32:])
			dst.D[b] = half(in)
			if hasMin {
				dst.DMin[b] = half(in[2:])
			}
			x, y := load64(in, nibblesAt), load64(in, nibblesAt+8)
			c0, c1, c2, c3 := x&low4, y&low4, x>>4&low4, y>>4&low4
			if bits == 5 {
				fifth := (*[4]byte)(in[fifthAt:])
				c0 |= spread(fifth[0]) << 4
				c1 |= spread(fifth[1]) << 4
				c2 |= spread(fifth[2]) << 4
				c3 |= spread(fifth[3]) << 4
			}
			store64(codes[:], 0, c0)
			store64(codes[:], 8, c1)
			store64(codes[:], 16, c2)
			store64(codes[:], 24, c3)
		}
	}
	f.pack = func(dst []byte, src *Planes) {
		for b := range len(dst) / size {
			out, codes := dst[b*size:], src.Codes[b*32:]
			setHalf(out, src.D[b])
			if hasMin {
				setHalf(out[2:], src.DMin[b])
			}
			for i := 0; i < 16; i += 8 {
				store64(out, nibblesAt+i, load64(codes, i)&low4|load64(codes, i+16)&low4<<4)
			}
			if bits == 5 {
				for i := range 4 {
					out[fifthAt+i] = collect(load64(codes, 8*i) >> 4)
				}
			}
		}
	}
	return f
}
