package audio

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/pion/opus"

	"github.com/heddle/heddle/audio/internal/vorbis"
)

// maxPacket leaves room for a picture among the comments.
const maxPacket = 8 << 20

// maxStreams bounds the setups of codecs in a file.
const maxStreams = 1024

// The flags of a page.
const firstPage, lastPage = 2, 4

// ogg follows the first stream of Vorbis or Opus, and then any that is chained after it.
type ogg struct {
	r       *bufio.Reader
	streams int // so far

	// The page.
	buffer, lacing, body []byte

	// The stream.
	decode       func(packet []byte) (samples []float32, rate int, err error) // nil between streams
	serial, page uint32
	packet       []byte
	ending       bool
	at, from, to int64 // samples decoded, and the range of those that count
}

func (o *ogg) Next() ([]float32, int, error) {
	for len(o.lacing) > 0 {
		size := int(o.lacing[0])
		o.packet, o.lacing, o.body = append(o.packet, o.body[:size]...), o.lacing[1:], o.body[size:]
		if len(o.packet) > maxPacket {
			return nil, 0, fmt.Errorf("a packet has more than %d bytes", maxPacket)
		} else if size < 255 {
			samples, rate, err := o.decode(o.packet)
			clamp := func(i int64) int64 { return min(max(i-o.at, 0), int64(len(samples))) }
			samples, o.at, o.packet = samples[clamp(o.from):clamp(max(o.from, o.to))], o.at+int64(len(samples)), o.packet[:0]
			return samples, rate, err
		}
	}
	if o.ending {
		o.decode, o.ending = nil, false
	}
	return nil, 0, o.readPage()
}

func (o *ogg) readPage() error {
	// A recorder that is stopped may leave no last page, and a tagger may add ID3 after it.
	if next, err := o.r.Peek(3); len(next) == 0 || string(next) == "TAG" {
		if err != nil && err != io.EOF {
			return err
		} else if o.streams == 0 {
			return errors.New("it has neither Vorbis nor Opus")
		}
		return io.EOF
	}
	const headerSize, polynomial = 27, 0x04c11db7
	page := o.buffer[:0]
	read := func(n int) error {
		page = append(page, make([]byte, n)...)
		return fill(o.r, page[len(page)-n:])
	}
	if err := read(headerSize); err != nil {
		return err
	} else if string(page[:5]) != "OggS\x00" {
		return errors.New("a page is damaged")
	} else if err := read(int(page[headerSize-1])); err != nil {
		return err
	}
	bodyAt, size := len(page), 0
	for _, n := range page[headerSize:] {
		size += int(n)
	}
	if err := read(size); err != nil {
		return err
	}
	flags, position, serial, number, sum := page[5], int64(little.Uint64(page[6:])), little.Uint32(page[14:]), little.Uint32(page[18:]), little.Uint32(page[22:])
	if clear(page[22:26]); crc(page, polynomial) != sum {
		return errors.New("a page fails its checksum")
	}
	// The first pages of streams that run side by side all come before any sound.
	if o.buffer = page; flags&firstPage != 0 && (o.decode == nil || o.at > 0) {
		if err := o.begin(page[bodyAt:]); err != nil {
			return err
		}
		o.serial, o.page = serial, number
	}
	if o.decode == nil || serial != o.serial {
		return nil
	} else if number != o.page && o.at > 0 { // a recording of a broadcast skips from the headers to the present
		return errors.New("a page is missing")
	}
	o.lacing, o.body, o.page = page[headerSize:bodyAt], page[bodyAt:], number+1
	if o.ending = flags&lastPage != 0; o.ending && position >= 0 {
		o.to = position
	}
	return nil
}

// begin chooses the codec for a stream's first packet, if there is one.
func (o *ogg) begin(header []byte) (err error) {
	o.decode, o.packet, o.at, o.from, o.to = nil, o.packet[:0], 0, 0, math.MaxInt64
	switch {
	case bytes.HasPrefix(header, []byte("\x01vorbis")):
		d := new(vorbis.Decoder)
		o.decode = func(packet []byte) ([]float32, int, error) {
			samples, err := d.Decode(packet)
			return samples, d.Rate, err
		}
	case bytes.HasPrefix(header, []byte("OpusHead")) && len(header) >= 19:
		err = o.beginOpus(header)
	default:
		return nil
	}
	if o.streams++; o.streams > maxStreams {
		return fmt.Errorf("it has more than %d streams", maxStreams)
	}
	return err
}

func (o *ogg) beginOpus(header []byte) error {
	const rate, longestPacket = 48000, 48000 * 120 / 1000
	if channels, family := header[9], header[18]; family != 0 && (len(header) < 20 || header[19] != 1) {
		return fmt.Errorf("it has %d channels of Opus, and only one or a stereo pair is supported", channels)
	}
	d, err := opus.NewDecoderWithOutput(rate, 1)
	gain := float32(math.Pow(10, float64(int16(little.Uint16(header[16:])))/(20*256)))
	samples, headers := make([]float32, longestPacket), 2
	o.from = int64(little.Uint16(header[10:]))
	o.decode = func(packet []byte) ([]float32, int, error) {
		if headers > 0 {
			headers--
			return nil, rate, nil
		}
		n, err := d.DecodeToFloat32(packet, samples)
		for i := range samples[:n] {
			samples[i] *= gain
		}
		return samples[:n], rate, err
	}
	return err
}
