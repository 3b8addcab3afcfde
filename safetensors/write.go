package safetensors

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"

	"github.com/heddle/heddle/tensor"
)

// Write streams tensors, and optional metadata, to w as one .safetensors file.
// The format has no block types; convert those first. Nothing is written unless
// every name and type can be.
func Write(w io.Writer, tensors []Tensor, metadata map[string]string) error {
	// With the widest elements first, every tensor is aligned.
	tensors = slices.SortedFunc(slices.Values(tensors), func(a, b Tensor) int {
		return cmp.Or(b.Type().BlockBytes()-a.Type().BlockBytes(), byName(a, b))
	})
	header, sizes, err := newHeader(tensors, metadata)
	if err != nil {
		return err
	}
	if _, err := w.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)); err != nil {
		return err
	}
	for i, t := range tensors {
		if _, err := io.CopyN(w, io.NewSectionReader(t, 0, sizes[i]), sizes[i]); err != nil {
			return fmt.Errorf("tensor %q: %w", t.Name, err)
		}
	}
	return nil
}

func newHeader(tensors []Tensor, metadata map[string]string) (header []byte, sizes []int64, err error) {
	const metadataKey = "__metadata__"
	entries, offset := map[string]any{}, int64(0)
	if len(metadata) > 0 {
		entries[metadataKey] = metadata
	}
	for key, value := range metadata {
		if !utf8.ValidString(key) || !utf8.ValidString(value) {
			return nil, nil, fmt.Errorf("the metadata %q is not UTF-8", key)
		}
	}
	for _, t := range tensors {
		if entries[t.Name] != nil || t.Name == metadataKey || !utf8.ValidString(t.Name) {
			return nil, nil, fmt.Errorf("the name %q is taken, or is not UTF-8", t.Name)
		}
		dtype := dtypeOf(t.Type())
		if dtype == "" {
			return nil, nil, fmt.Errorf("tensor %q: safetensors has no type %v", t.Name, t.Type())
		}
		size, err := t.Type().Size(t.Shape())
		if err != nil {
			return nil, nil, fmt.Errorf("tensor %q: %w", t.Name, err)
		}
		entries[t.Name] = entry{DType: dtype, Shape: append(tensor.Shape{}, t.Shape()...), Offsets: []int64{offset, offset + size}}
		sizes, offset = append(sizes, size), offset+size
	}
	if header, err = json.Marshal(entries); len(header) > maxHeaderBytes {
		return nil, nil, fmt.Errorf("the header takes %d bytes, and the format allows %d", len(header), maxHeaderBytes)
	}
	return append(header, slices.Repeat([]byte{' '}, -len(header)&(lengthBytes-1))...), sizes, err
}

// dtypeOf returns the format's name for a type, or "".
func dtypeOf(t tensor.Type) string {
	for dtype, stored := range types {
		if stored == t {
			return dtype
		}
	}
	return ""
}
