package audio

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
)

var little = binary.LittleEndian

type wav struct {
	r                     *bufio.Reader
	rate, channels, width int // the last in bytes
	sample                func([]byte) float32

	left    int64 // bytes of data, or unknown
	begun   bool
	samples []float32
}

const unknown = -1

func (w *wav) Next() ([]float32, int, error) {
	if !w.begun {
		w.begun = true
		return nil, 0, w.readHeader()
	}
	frame := w.channels * w.width
	want := w.r.Size() / 2
	if w.left != unknown {
		want = int(min(int64(want), w.left))
	}
	data, err := w.r.Peek(want)
	if data = data[:len(data)/frame*frame]; len(data) == 0 {
		if w.left != unknown {
			err = unexpected(err)
		}
		return nil, 0, cmp.Or(err, io.EOF)
	}
	w.samples = w.samples[:0]
	for at := 0; at < len(data); at += frame {
		var sum float32
		for c := range w.channels {
			sum += w.sample(data[at+c*w.width:])
		}
		w.samples = append(w.samples, sum/float32(w.channels))
	}
	if w.left != unknown {
		w.left -= int64(len(data))
	}
	return w.samples, w.rate, skip(w.r, int64(len(data)))
}

// readHeader reads chunks up to the data.
func (w *wav) readHeader() error {
	var header [12]byte
	if err := fill(w.r, header[:]); err != nil {
		return err
	}
	total, position, long := int64(little.Uint32(header[4:])), int64(len(header)), int64(unknown)
	for {
		if err := fill(w.r, header[:8]); err != nil {
			return err
		}
		name, size := string(header[:4]), int64(little.Uint32(header[4:]))
		if position += 8; name == "data" {
			// A program that writes to a pipe, or is killed, leaves 0 here or about 2³¹ or 2³².
			const slack = 1 << 16
			if w.left = size; size == 0 && total <= position || size&math.MaxInt32 >= math.MaxInt32-slack || size == 1<<31 {
				w.left = long
			}
			if w.sample == nil {
				return errors.New("its data come before their format")
			}
			return nil
		}
		body, err := w.r.Peek(int(min(size, 40)))
		if err == nil && name == "fmt " {
			err = w.readFormat(body)
		} else if name == "ds64" && len(body) >= 16 && int64(little.Uint64(body[8:])) > 0 {
			long = int64(little.Uint64(body[8:]))
		}
		if err == nil {
			err, position = skip(w.r, size+size%2), position+size+size%2
		}
		if err != nil {
			return unexpected(err)
		}
	}
}

func (w *wav) readFormat(body []byte) error {
	const integer, float, aLaw, muLaw, extensible, maxChannels = 1, 3, 6, 7, 0xfffe, 64
	if len(body) < 16 {
		return errors.New("its format is incomplete")
	}
	encoding, bits := little.Uint16(body), int(little.Uint16(body[14:]))
	if encoding == extensible && len(body) >= 26 {
		encoding = little.Uint16(body[24:])
	}
	if w.channels, w.rate = int(little.Uint16(body[2:])), int(little.Uint32(body[4:])); w.channels < 1 || w.channels > maxChannels {
		return fmt.Errorf("it has %d channels, not from 1 to %d", w.channels, maxChannels)
	}
	w.width = max((bits+7)/8, int(little.Uint16(body[12:]))/w.channels)
	switch width := w.width; {
	case encoding == integer && width == 1:
		w.sample = func(b []byte) float32 { return float32(int(b[0])-128) / 128 }
	case encoding == integer && 2 <= width && width <= 4:
		w.sample = func(b []byte) float32 {
			var x uint32
			for _, part := range b[:width] {
				x = x>>8 | uint32(part)<<24
			}
			return float32(int32(x)) / (1 << 31)
		}
	case encoding == float && width == 4:
		w.sample = func(b []byte) float32 { return math.Float32frombits(little.Uint32(b)) }
	case encoding == float && width == 8:
		w.sample = func(b []byte) float32 { return float32(math.Float64frombits(little.Uint64(b))) }
	case encoding == aLaw && width == 1:
		w.sample = expandALaw
	case encoding == muLaw && width == 1:
		w.sample = expandMuLaw
	default:
		name := cmp.Or(map[uint16]string{2: "ADPCM", 0x11: "ADPCM", 0x31: "GSM", 0x55: "MP3"}[encoding], fmt.Sprintf("encoding %#x with %d bits", encoding, bits))
		return fmt.Errorf("it holds %s, and only integers, floats, A-law and µ-law are supported", name)
	}
	return nil
}

// A byte of G.711 is a sign, three bits of exponent and four of mantissa.

func expandALaw(b []byte) float32 {
	code := int(b[0] ^ 0x55)
	size := code&15<<4 + 8
	if exponent := code >> 4 & 7; exponent > 0 {
		size = (size + 256) << (exponent - 1)
	}
	return float32(size*(code>>7*2-1)) / (1 << 15)
}

func expandMuLaw(b []byte) float32 {
	const bias = 132
	code := int(^b[0])
	size := (code&15<<3+bias)<<(code>>4&7) - bias
	return float32(size*(1-code>>7*2)) / (1 << 15)
}
