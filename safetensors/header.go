package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/heddle/heddle/internal/modelfile"
	"github.com/heddle/heddle/tensor"
)

// A file is the length of its header in eight bytes, the header, which is a JSON
// object with an entry for each tensor, and the data.
const (
	lengthBytes    = 8
	maxHeaderBytes = 100_000_000 // the format's own limit, which here holds for all shards together
	maxRank        = 64
)

var types = map[string]tensor.Type{
	"F64": tensor.F64, "F32": tensor.F32, "F16": tensor.F16, "BF16": tensor.BF16,
	"I64": tensor.I64, "I32": tensor.I32, "I16": tensor.I16, "I8": tensor.I8,
	"U8": tensor.U8, "BOOL": tensor.Bool,
}

type entry struct {
	name    string
	DType   string       `json:"dtype"`
	Shape   tensor.Shape `json:"shape"`
	Offsets []int64      `json:"data_offsets"`
}

// read adds the wanted tensors of one file, unsorted.
func (f *File) read(r io.ReaderAt, size int64, wanted func(name string) bool) error {
	header, err := readHeader(r, size, maxHeaderBytes-f.headerBytes)
	if err != nil {
		return err
	}
	f.headerBytes += len(header)
	entries, err := f.parse(header)
	if err != nil {
		return err
	}
	start := lengthBytes + int64(len(header))
	if err := checkPlacement(entries, size-start); err != nil {
		return err
	}
	for _, e := range entries {
		switch t, ok := types[e.DType]; {
		case !wanted(e.name):
		case !ok:
			f.Unsupported[e.name] = e.DType
		default:
			source, err := tensor.NewSource(t, e.Shape, modelfile.Unshrinking(r), start+e.Offsets[0])
			if err != nil {
				return err
			}
			f.Tensors = append(f.Tensors, Tensor{e.name, source})
		}
	}
	return nil
}

func readHeader(r io.ReaderAt, size int64, limit int) ([]byte, error) {
	start, err := io.ReadAll(io.NewSectionReader(r, 0, min(max(size, 0), modelfile.Prefix)))
	switch {
	case err != nil:
		return nil, err
	case 0 < len(start) && len(start) <= lengthBytes:
		return nil, modelfile.ErrCutShort
	case len(start) == 0 || start[lengthBytes] != '{':
		return nil, fmt.Errorf("not a safetensors file: %s", modelfile.Describe(start))
	}
	length := binary.LittleEndian.Uint64(start)
	if length > uint64(limit) {
		return nil, fmt.Errorf("a header of %d bytes is past the limit of %d for all shards", length, maxHeaderBytes)
	}
	if int64(length) > size-lengthBytes {
		return nil, modelfile.ErrCutShort
	}
	header := make([]byte, length)
	_, err = modelfile.Unshrinking(r).ReadAt(header, lengthBytes)
	return header, err
}

// parse walks the header by tokens, since a map would hide a repeated name.
func (f *File) parse(header []byte) (entries []entry, err error) {
	if err := modelfile.CheckValues(header); err != nil {
		return nil, err
	}
	if !json.Valid(header) {
		return nil, errors.New("the header is not valid JSON")
	}
	decoder, seen := json.NewDecoder(bytes.NewReader(header)), make(map[string]bool)
	if _, err := decoder.Token(); err != nil {
		return nil, err
	}
	for decoder.More() {
		token, err := decoder.Token()
		if err != nil {
			return nil, err
		}
		name, _ := token.(string)
		switch {
		case seen[name]:
			err = errors.New("it appears twice")
		case name == "__metadata__":
			err = decoder.Decode(new(f.Metadata)) // through a copy, which null cannot clear
		default:
			e := entry{name: name}
			if err = decoder.Decode(&e); err == nil {
				err = e.check()
			}
			entries = append(entries, e)
		}
		if err != nil {
			return nil, fmt.Errorf("entry %.100q: %w", name, err)
		}
		seen[name] = true
	}
	return entries, nil
}

func (e *entry) check() error {
	switch {
	case e.DType == "" || e.Shape == nil || len(e.Offsets) != 2:
		return errors.New("it needs a dtype, a shape and two data_offsets")
	case len(e.Shape) > maxRank:
		return fmt.Errorf("it has %d axes, more than %d", len(e.Shape), maxRank)
	case e.Offsets[0] < 0 || e.Offsets[1] < e.Offsets[0]:
		return fmt.Errorf("its data_offsets, %v, are not a range", e.Offsets)
	}
	t, ok := types[e.DType]
	if !ok {
		return nil
	}
	size, err := t.Size(e.Shape)
	if span := e.Offsets[1] - e.Offsets[0]; err == nil && size != span {
		return fmt.Errorf("%v%v takes %d bytes, but its data_offsets span %d", t, e.Shape, size, span)
	}
	return err
}

// checkPlacement makes sure that the tensors tile the data, as the format demands.
func checkPlacement(entries []entry, dataSize int64) error {
	slices.SortFunc(entries, func(a, b entry) int { return slices.Compare(a.Offsets, b.Offsets) })
	var end int64
	for _, e := range entries {
		if e.Offsets[0] != end {
			return fmt.Errorf("tensor %.100q starts at %d, but the one before it ends at %d", e.name, e.Offsets[0], end)
		}
		end = e.Offsets[1]
	}
	switch cmp.Compare(dataSize, end) {
	case -1:
		return fmt.Errorf("%w: it has %d bytes of data, and its tensors need %d", modelfile.ErrCutShort, dataSize, end)
	case +1:
		return fmt.Errorf("%d bytes follow the last tensor", dataSize-end)
	}
	return nil
}
