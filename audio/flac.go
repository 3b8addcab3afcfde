package audio

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"math/bits"
	"strings"

	"github.com/mewkiz/flac/frame"
)

// flac leaves frames to the library. It passes over the metadata itself, since the library
// would allocate whatever the first block claims.
type flac struct {
	r          *bufio.Reader
	rate, bits int   // 0 until the metadata are read
	left       int64 // samples, or less than 0 if the file does not say
	samples    []float32
}

func (f *flac) Next() ([]float32, int, error) {
	if f.bits == 0 {
		return nil, 0, f.readMetadata()
	}
	if next, err := f.r.Peek(3); f.left == 0 || f.left < 0 && (len(next) == 0 || string(next) == "TAG") {
		return nil, 0, cmp.Or(err, io.EOF)
	}
	block, err := f.readFrame()
	if err != nil {
		return nil, 0, unexpected(err)
	}
	f.samples = append(f.samples[:0], make([]float32, block.BlockSize)...)
	scale := 1 / float32(int64(len(block.Subframes))<<(block.BitsPerSample-1))
	for _, channel := range block.Subframes {
		for i, x := range channel.Samples {
			f.samples[i] += scale * float32(x)
		}
	}
	if f.left > 0 {
		f.left = max(f.left-int64(block.BlockSize), 0)
	}
	return f.samples, cmp.Or(int(block.SampleRate), f.rate), nil
}

func (f *flac) readMetadata() error {
	const infoSize, last = 34, 0x80
	var start [4 + 4 + infoSize]byte
	if err := fill(f.r, start[:]); err != nil {
		return err
	}
	header := start[4:8]
	if binary.BigEndian.Uint32(header)&^(last<<24) != infoSize {
		return errors.New("it does not begin with STREAMINFO")
	}
	fields := binary.BigEndian.Uint64(start[18:])
	f.rate, f.bits, f.left = int(fields>>44), int(fields>>36&31)+1, cmp.Or(int64(fields&(1<<36-1)), -1)
	for header[0]&last == 0 {
		if err := fill(f.r, header); err != nil {
			return err
		}
		if err := skip(f.r, int64(binary.BigEndian.Uint32(header)&0xffffff)); err != nil {
			return err
		}
	}
	return nil
}

// maxFrame is twice the size of the longest frame, stored verbatim.
const maxFrame = 4 << 20

func (f *flac) parse(r io.Reader) (*frame.Frame, error) {
	block, err := frame.New(io.LimitReader(r, maxFrame))
	if err != nil {
		return nil, err
	}
	block.BitsPerSample = cmp.Or(block.BitsPerSample, uint8(f.bits))
	return block, block.Parse()
}

// readFrame keeps two codes for the rate from the library, which would write a line to
// the standard logger for each frame. It gets the code that refers to STREAMINFO instead,
// and so the frame's checksum is left to test here.
func (f *flac) readFrame() (*frame.Frame, error) {
	const code176400, code24000, longestHeader = 2, 7, 14
	header, _ := f.r.Peek(longestHeader)
	if len(header) < 5 || header[2]&15 != code176400 && header[2]&15 != code24000 {
		return f.parse(f.r)
	}
	// After four bytes come a number in the manner of UTF-8, any uncommon block size, and a checksum.
	size := 4 + max(1, bits.LeadingZeros8(^header[4])) + map[byte]int{6: 1, 7: 2}[header[2]>>4]
	original := make([]byte, size+1)
	if err := fill(f.r, original); err != nil {
		return nil, err
	}
	changed, whole := bytes.Clone(original[:size]), bytes.NewBuffer(original)
	changed[2] &^= 15
	changed = append(changed, byte(crc(changed, 0x07<<24)>>24))
	block, err := f.parse(io.MultiReader(bytes.NewReader(changed), io.TeeReader(f.r, whole)))
	if err != nil && !strings.Contains(err.Error(), "CRC-16") {
		return nil, err
	} else if crc(whole.Bytes(), 0x8005<<16) != 0 {
		return nil, errors.New("a frame fails its checksum")
	}
	return block, nil
}

// crc is the checksum of FLAC and Ogg, with the polynomial and the result in the highest bits.
func crc(data []byte, polynomial uint32) (sum uint32) {
	for _, b := range data {
		sum ^= uint32(b) << 24
		for range 8 {
			sum = sum<<1 ^ polynomial&-(sum>>31)
		}
	}
	return sum
}
