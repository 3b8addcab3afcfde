package gguf

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/heddle/heddle/internal/modelfile"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

const magic = "GGUF"

// A header is what one physical file says of itself.
type header struct {
	version  int
	metadata *Metadata
	tensors  []Tensor
}

// A budget is what remains of the limits that shards share.
type budget struct{ bytes, keys, elements, tensors int64 }

func newBudget() *budget { return &budget{maxHeaderBytes, maxKeys, maxElements, maxTensors} }

// An entry is a row of a file's table of tensors.
type entry struct {
	name         string
	typ          tensor.Type
	shape        tensor.Shape
	offset, size int64
}

func readHeader(r io.ReaderAt, size int64, left *budget) (*header, error) {
	d := &decoder{
		r:     bufio.NewReaderSize(io.NewSectionReader(r, 0, size), 64<<10),
		order: binary.LittleEndian,
		size:  size,
		left:  left,
	}
	h := &header{version: d.preamble()}
	const smallestEntry, smallestPair = 24, 13
	tensors, keys := d.uint64(), d.uint64()
	d.spend(d.count(tensors, smallestEntry, "the count of tensors"), &left.tensors, maxTensors, "tensors")
	d.spend(d.count(keys, smallestPair, "the count of keys"), &left.keys, maxKeys, "keys")
	if d.err != nil {
		return nil, d.err
	}
	h.metadata = d.metadata(int(keys))
	entries := repeat(d, int(tensors), d.entry)
	if d.err != nil {
		return nil, d.err
	}
	left.bytes -= d.at

	alignment, err := h.metadata.alignment()
	if err != nil {
		return nil, err
	}
	start := alignUp(d.at, alignment)
	if err := checkPlacement(entries, start, size, alignment); err != nil {
		return nil, err
	}
	if d.order == binary.BigEndian {
		r = bigEndianData{}
	}
	for _, e := range entries {
		source, err := tensor.NewSource(e.typ, e.shape, modelfile.Unshrinking(r), start+e.offset)
		if err != nil {
			return nil, err
		}
		h.tensors = append(h.tensors, Tensor{e.name, source})
	}
	return h, nil
}

// preamble reads the magic and the version, and sets the byte order.
func (d *decoder) preamble() (version int) {
	start, err := d.r.Peek(modelfile.Prefix)
	if err != nil && err != io.EOF {
		d.fail("%w", err)
	}
	if n := min(len(start), len(magic)); n == 0 || string(start[:n]) != magic[:n] {
		d.fail("not a GGUF file: %s", modelfile.Describe(start))
	}
	d.uint32()
	v := d.uint32()
	if v != 0 && uint16(v) == 0 { // the only sign of the other byte order
		d.order, v = binary.BigEndian, binary.BigEndian.Uint32(d.scratch[:])
	}
	if v != 2 && v != 3 {
		d.fail("GGUF version %d is not supported, only 2 and 3", v)
	}
	return int(v)
}

func (d *decoder) metadata(n int) *Metadata {
	m := new(Metadata)
	for range n {
		key := d.string()
		if d.err != nil {
			break
		}
		if _, ok := m.Lookup(key); ok {
			d.fail("it appears twice")
		}
		m.Set(key, d.value())
		if d.err != nil {
			d.err = fmt.Errorf("metadata key %.100q: %w", key, d.err)
		}
	}
	return m
}

func (d *decoder) entry() (e entry) {
	if e.name = d.string(); d.err != nil {
		return e
	}
	if rank := d.uint32(); rank > maxRank {
		d.fail("it has %d axes, more than %d", rank, maxRank)
	} else {
		e.shape = repeat(d, int(rank), d.int)
		slices.Reverse(e.shape)
	}
	e.typ, e.offset = tensor.Type(d.uint32()), int64(d.int())
	if e.typ >= tensor.U8 {
		d.fail("the type %d is not one of GGUF's", uint32(e.typ))
	}
	if d.err == nil {
		if e.size, d.err = e.typ.Size(e.shape); e.typ.BlockSize() == 0 {
			d.err = fmt.Errorf("%w; weights may have these: %v", d.err, quant.Types())
		}
	}
	if d.err != nil {
		d.err = fmt.Errorf("tensor %.100q: %w", e.name, d.err)
	}
	return e
}

func (d *decoder) int() int {
	n := d.uint64()
	if n > math.MaxInt {
		d.fail("a size or offset of %d is too large", n)
	}
	return int(n)
}

// checkPlacement makes sure that the tensors lie between start and the file's
// end. Overlaps are refused, since they would let a small file describe a huge model.
func checkPlacement(entries []entry, start, fileSize, alignment int64) error {
	sorted := slices.SortedFunc(slices.Values(entries), func(a, b entry) int {
		return cmp.Or(cmp.Compare(a.offset, b.offset), cmp.Compare(a.size, b.size))
	})
	var end int64
	for _, e := range sorted {
		switch {
		case e.offset%alignment != 0:
			return fmt.Errorf("tensor %.100q: offset %d is not a multiple of the alignment, %d", e.name, e.offset, alignment)
		case e.offset < end:
			return fmt.Errorf("tensor %.100q overlaps another", e.name)
		case e.size > math.MaxInt64-e.offset || e.offset+e.size > math.MaxInt64-start:
			return fmt.Errorf("tensor %.100q: a size or offset is too large", e.name)
		}
		end = e.offset + e.size
	}
	if end > 0 && start+end > fileSize {
		return fmt.Errorf("%w: it has %d bytes, and its tensors need %d", modelfile.ErrCutShort, fileSize, start+end)
	}
	return nil
}

// bigEndianData stands for the tensors of a file that can be listed but not used.
type bigEndianData struct{}

func (bigEndianData) ReadAt([]byte, int64) (int, error) {
	return 0, errors.New("the GGUF file is big-endian; only the tensors of little-endian files can be read")
}
