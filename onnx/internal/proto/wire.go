package proto

import (
	"fmt"
	"io"
	"iter"
	"math"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/heddle/heddle/internal/modelfile"
	"github.com/heddle/heddle/internal/readat"
)

// The limits of a file. Weights are not read, and so do not count.
const (
	MaxMessages = 1 << 22 // nodes, attributes, tensors and the like
	MaxNesting  = 32      // of graphs inside nodes
	MaxLoaded   = 1 << 30 // bytes of memory for names, attributes and tensors that are lists of numbers
	MaxRank     = 32
)

// windowBytes is how much is read at once. Generated protobuf code would need the
// whole file in memory, weights included.
const windowBytes = 32 << 10

// A decoder keeps its first error, after which every message is empty.
type decoder struct {
	file     io.ReaderAt
	size     int64
	external Opener
	err      error

	window           []byte
	windowAt         int64
	messages, loaded int64
	nesting          int
}

func (d *decoder) fail(format string, args ...any) {
	if d.err == nil {
		d.err = fmt.Errorf(format, args...)
	}
}

// peek returns n bytes that lie within the file. They are valid until the next call.
func (d *decoder) peek(at, n int64) []byte {
	if at < d.windowAt || at+n > d.windowAt+int64(len(d.window)) {
		size := min(max(n, windowBytes), d.size-at)
		if size > int64(cap(d.window)) {
			d.window = make([]byte, size)
		}
		d.window, d.windowAt = d.window[:size], at
		if err := readat.Full(d.file, d.window, at); err != nil {
			d.fail("%w", err)
		}
	}
	return d.window[at-d.windowAt:][:n]
}

// reserve reports whether n more bytes may be kept in memory.
func (d *decoder) reserve(n int64) bool {
	if d.loaded += n; d.loaded > MaxLoaded {
		d.fail("the names, attributes and lists of numbers take more than %d bytes", MaxLoaded)
	}
	return d.err == nil
}

// A field is a number, or the place of some bytes: a string, a message or packed numbers.
type field struct {
	*decoder
	wire       protowire.Type
	number     uint64
	at, length int64
}

// fields yields the fields of a message by their numbers.
func (f field) fields() iter.Seq2[protowire.Number, field] {
	return func(yield func(protowire.Number, field) bool) {
		if f.messages++; f.messages > MaxMessages {
			f.fail("there are more than %d nodes, attributes and tensors", MaxMessages)
		}
		const longestHeader = 20
		for at, end := f.at, f.at+f.length; f.is(protowire.BytesType) && at < end; {
			header, next := f.peek(at, min(longestHeader, end-at)), field{decoder: f.decoder}
			number, wire, tag := protowire.ConsumeTag(header)
			n := -1
			if tag > 0 {
				next.number, n = consume(header[tag:], wire)
			}
			if next.wire, next.at = wire, at+int64(tag+n); wire == protowire.BytesType {
				next.length = int64(next.number)
			}
			switch {
			case n >= 0 && next.length > f.size-next.at, n < 0 && f.size-at < longestHeader:
				f.fail("%w", modelfile.ErrCutShort)
			case n < 0 || next.length < 0 || next.length > end-next.at:
				f.fail("the field at byte %d is damaged", at)
			default:
				if at = next.at + next.length; !yield(number, next) {
					return
				}
			}
		}
	}
}

// consume returns a number or a length, and its size, which is negative for an error.
func consume(b []byte, wire protowire.Type) (uint64, int) {
	switch wire {
	case protowire.VarintType, protowire.BytesType:
		return protowire.ConsumeVarint(b)
	case protowire.Fixed64Type:
		return protowire.ConsumeFixed64(b)
	case protowire.Fixed32Type:
		x, n := protowire.ConsumeFixed32(b)
		return uint64(x), n
	}
	return 0, -1
}

func (f field) is(wire protowire.Type) bool {
	if f.wire != wire {
		f.fail("the field before byte %d has the wrong type", f.at)
	}
	return f.err == nil
}

// bytes are valid until the next read.
func (f field) bytes() []byte {
	const header = 16 // of the string or slice that will hold them
	if !f.is(protowire.BytesType) || !f.reserve(header+f.length) {
		return nil
	}
	return f.peek(f.at, f.length)
}

func (f field) text() string { return string(f.bytes()) }

func (f field) integer() int64 {
	f.is(protowire.VarintType)
	return int64(f.number)
}

// appendNumbers appends the elements of a repeated field, packed or not.
func appendNumbers[E any](list []E, f field, wire protowire.Type, convert func(uint64) E) []E {
	if f.wire == wire && f.reserve(8) {
		return append(list, convert(f.number))
	}
	for b := f.bytes(); len(b) > 0 && f.reserve(8); {
		x, n := consume(b, wire)
		if n < 0 {
			f.fail("the numbers at byte %d are damaged", f.at)
			break
		}
		list, b = append(list, convert(x)), b[n:]
	}
	return list
}

func (f field) appendInts(list []int64) []int64 {
	return appendNumbers(list, f, protowire.VarintType, func(x uint64) int64 { return int64(x) })
}

func (f field) appendFloats(list []float32) []float32 {
	return appendNumbers(list, f, protowire.Fixed32Type, func(x uint64) float32 { return math.Float32frombits(uint32(x)) })
}

// pair reads a StringStringEntryProto.
func (f field) pair() (key, value string) {
	for number, f := range f.fields() {
		switch number {
		case 1:
			key = f.text()
		case 2:
			value = f.text()
		}
	}
	return key, value
}
