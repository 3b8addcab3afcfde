// Package mp3 decodes Layer III of MPEG-1, MPEG-2 and MPEG-2.5 audio (ISO/IEC 11172-3 and
// 13818-3) into the mean of its channels.
package mp3

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"slices"
)

// A header is the first four bytes of a frame.
type header uint32

func (h header) field(shift, width int) int { return int(h >> shift & (1<<width - 1)) }

func (h header) version() int    { return h.field(19, 2) }
func (h header) mpeg1() bool     { return h.version() == 3 }
func (h header) joint() bool     { return h.field(6, 2) == 1 }
func (h header) midSide() bool   { return h.joint() && h.field(5, 1) == 1 }
func (h header) intensity() bool { return h.joint() && h.field(4, 1) == 1 }
func (h header) channels() int   { return choose(h.field(6, 2) == 3, 1, 2) }
func (h header) granules() int   { return choose(h.mpeg1(), 2, 1) }

func (h header) rate() int {
	return [4]int{44100, 48000, 32000}[h.field(10, 2)] / [4]int{4, 1, 2, 1}[h.version()]
}

func (h header) kilobits() int {
	if h.mpeg1() {
		return [16]int{0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320}[h.field(12, 4)]
	}
	return [16]int{0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160}[h.field(12, 4)]
}

// size returns the frame's bytes, or 0 if this is no header of Layer III with a listed bit rate.
func (h header) size() int {
	if h.field(21, 11) != 0x7ff || h.version() == 1 || h.field(17, 2) != 1 || h.rate() == 0 || h.kilobits() == 0 {
		return 0
	}
	return h.granules()*lines/8*1000*h.kilobits()/h.rate() + h.field(9, 1)
}

// side returns where the side information starts and ends, after any checksum.
func (h header) side() (start, end int) {
	start = choose(h.field(16, 1) == 1, 4, 6)
	return start, start + h.sideSize()
}

func (h header) sideSize() int { return [3]int{9, 17, 32}[h.channels()+h.granules()-2] }

func choose[T any](condition bool, yes, no T) T {
	if condition {
		return yes
	}
	return no
}

// Lookahead is the least size of the buffer that a Stream reads from.
const Lookahead = 1 << 16

// Starts reports whether data begins with three frames at one rate, or is fewer and no more.
func Starts(data []byte) bool {
	var first header
	for i := range 3 {
		if i > 0 && (len(data) == 0 || slices.Contains([]string{"TAG", "ID3", "APE"}, string(data[:min(3, len(data))]))) {
			break
		} else if len(data) < 4 {
			return false
		}
		h := header(binary.BigEndian.Uint32(data))
		if first = choose(i == 0, h, first); h.size() == 0 || h.size() > len(data) || h.rate() != first.rate() {
			return false
		}
		data = data[h.size():]
	}
	return true
}

// SkipTags passes over any ID3v2 tags, whose pictures can hold what looks like a frame.
func SkipTags(r *bufio.Reader) error {
	for {
		tag, _ := r.Peek(10)
		if len(tag) < 10 || string(tag[:3]) != "ID3" || (tag[6]|tag[7]|tag[8]|tag[9]) >= 0x80 {
			return nil
		}
		size := int(tag[6])<<21 | int(tag[7])<<14 | int(tag[8])<<7 | int(tag[9])
		if _, err := r.Discard(size + choose(tag[5]&0x10 != 0, 20, 10)); err != nil {
			return choose(err == io.EOF, io.ErrUnexpectedEOF, err)
		}
	}
}

// A Stream finds frames as players do: it passes over tags and damaged bytes.
type Stream struct {
	r *bufio.Reader
	decoder
	rate int // of the frame before, or 0 if other bytes came between

	// An encoder's first frame may count the others, and the samples that it has added at each end.
	frames, at, start, end int
}

func NewStream(r *bufio.Reader) *Stream { return &Stream{r: r} }

// Next returns a frame's samples until the next call, or io.EOF.
func (s *Stream) Next() (samples []float32, rate int, err error) {
	h, frame, err := s.find()
	if err != nil {
		return nil, 0, err
	} else if s.readCounts(h, frame) {
		return nil, h.rate(), nil
	}
	samples = s.decode(h, frame)
	if s.frames > 0 {
		clamp := func(i int) int { return min(max(i-s.at, 0), len(samples)) }
		samples, s.at, s.frames = samples[clamp(s.start):clamp(max(s.start, s.end))], s.at+len(samples), s.frames-1
	}
	return samples, h.rate(), nil
}

func (s *Stream) find() (header, []byte, error) {
	const threeFrames = 3*1441 + 4
	for ; ; s.rate = 0 {
		if err := SkipTags(s.r); err != nil {
			return 0, nil, err
		}
		data, err := s.r.Peek(threeFrames)
		if err != nil && (!errors.Is(err, io.EOF) || len(data) < 4) {
			return 0, nil, err
		}
		switch h := header(binary.BigEndian.Uint32(data)); {
		case h.size() == 0, h.rate() != s.rate && !Starts(data):
			_, _ = s.r.Discard(1) // it has been peeked at
		case h.size() > len(data): // a recording of a broadcast ends anywhere, but has no count
			return 0, nil, choose(s.frames > 0, io.ErrUnexpectedEOF, io.EOF)
		default:
			_, _ = s.r.Discard(h.size())
			s.rate = h.rate()
			return h, data[:h.size()], nil
		}
	}
}

// readCounts reports whether a frame is a Xing or Info header, which has no sound.
func (s *Stream) readCounts(h header, frame []byte) bool {
	tag := frame[min(4+h.sideSize(), len(frame)):]
	if len(tag) < 12 || string(tag[:4]) != "Xing" && string(tag[:4]) != "Info" {
		return false
	}
	s.decoder, s.frames = decoder{}, 0
	at := 8
	for bit, size := range []int{4, 4, 100, 4} { // frames, bytes, a table for seeking, quality
		at += size * int(tag[7]>>bit&1)
	}
	// LAME's extension starts with the encoder's name.
	if tag[7]&1 == 1 && len(tag) >= at+24 && tag[at] != 0 {
		const decoderDelay, mostFrames = 529, 1 << 20
		gaps := int(binary.BigEndian.Uint32(tag[at+20:]) & 0xffffff)
		s.frames = int(min(binary.BigEndian.Uint32(tag[8:]), mostFrames))
		s.at, s.start, s.end = 0, gaps>>12+decoderDelay, s.frames*h.granules()*lines
		if s.frames < mostFrames {
			s.end += decoderDelay - gaps&0xfff
		}
	}
	return true
}
