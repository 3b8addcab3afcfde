package gguf

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"reflect"

	"github.com/heddle/heddle/internal/modelfile"
)

// The limits on a file; the first four hold for all its shards together.
const (
	maxHeaderBytes = 256 << 20
	maxKeys        = 1 << 18 // an array inside another counts as one
	maxElements    = 1 << 25 // of all arrays
	maxTensors     = 1 << 18
	maxNesting     = 8
	maxRank        = 4
	maxAlignment   = 1 << 24
)

// A decoder reads the fields of a header. After its first error it returns zeros.
type decoder struct {
	r        *bufio.Reader
	order    binary.ByteOrder
	at, size int64
	left     *budget
	err      error
	scratch  [8]byte
}

func (d *decoder) fail(format string, args ...any) {
	if d.err == nil {
		d.err = fmt.Errorf(format, args...)
	}
}

// count checks that n items of at least the given size can follow, so that
// what is allocated for them is in proportion to the file.
func (d *decoder) count(n uint64, size int64, what string) int {
	switch {
	case d.err != nil:
	case n > uint64((d.size-d.at)/size):
		d.fail("%w, or damaged: %s is %d, with %d bytes left", modelfile.ErrCutShort, what, n, d.size-d.at)
	case int64(n)*size > d.left.bytes-d.at:
		d.fail("%s is %d, which takes the header past the limit of %d MiB", what, n, maxHeaderBytes>>20)
	default:
		return int(n)
	}
	return 0
}

// spend takes n items from what is left of a limit.
func (d *decoder) spend(n int, left *int64, limit int, items string) int {
	if *left -= int64(n); *left < 0 {
		d.fail("the header is past the limit of %d %s", limit, items)
		return 0
	}
	return n
}

func (d *decoder) read(p []byte) []byte {
	if d.err == nil {
		_, d.err = io.ReadFull(d.r, p)
		d.at += int64(len(p))
	}
	if d.err == io.EOF || d.err == io.ErrUnexpectedEOF {
		d.err = modelfile.ErrCutShort
	}
	if d.err != nil {
		clear(p)
	}
	return p
}

func (d *decoder) uint32() uint32 { return d.order.Uint32(d.read(d.scratch[:4])) }
func (d *decoder) uint64() uint64 { return d.order.Uint64(d.read(d.scratch[:8])) }

func (d *decoder) string() string {
	return string(d.read(make([]byte, d.count(d.uint64(), 1, "the length of a string"))))
}

func (d *decoder) valueType() uint32 {
	id := d.uint32()
	if id >= uint32(len(valueTypes)) {
		d.fail("unknown value type %d", id)
		return 0
	}
	return id
}

func (d *decoder) value() any {
	switch id := d.valueType(); id {
	case typeString:
		return d.string()
	case typeArray:
		return d.array(1)
	default:
		return d.numbers(valueTypes[id], 1).Index(0).Interface()
	}
}

func (d *decoder) array(depth int) any {
	if depth > maxNesting {
		d.fail("arrays are nested more than %d deep", maxNesting)
	}
	id := d.valueType()
	length := func(elementSize int64) int {
		n := d.count(d.uint64(), elementSize, "the length of an array")
		return d.spend(n, &d.left.elements, maxElements, "elements of arrays")
	}
	const emptyString, emptyArray = 8, 12
	switch id {
	case typeString:
		return repeat(d, length(emptyString), d.string)
	case typeArray:
		n := d.spend(length(emptyArray), &d.left.keys, maxKeys, "keys and inner arrays")
		return repeat(d, n, func() any { return d.array(depth + 1) })
	default:
		t := valueTypes[id]
		return d.numbers(t, length(int64(t.Size()))).Interface()
	}
}

func repeat[E any](d *decoder, n int, next func() E) []E {
	items := make([]E, n)
	for i := 0; i < n && d.err == nil; i++ {
		items[i] = next()
	}
	return items
}

// numbers reads a slice of n numbers or bools.
func (d *decoder) numbers(t reflect.Type, n int) reflect.Value {
	slice := reflect.MakeSlice(reflect.SliceOf(t), n, n)
	if _, err := binary.Decode(d.read(make([]byte, n*int(t.Size()))), d.order, slice.Interface()); err != nil {
		d.fail("%w", err)
	}
	return slice
}
