// Package readat reads exact ranges of bytes.
package readat

import (
	"bytes"
	"fmt"
	"io"
)

// Full fills p from an offset. An early end is damage, so it never reaches the
// caller as the io.EOF that readers take for a clean one.
func Full(r io.ReaderAt, p []byte, offset int64) error {
	n, err := r.ReadAt(p, offset)
	switch {
	case n == len(p):
		return nil
	case err == nil || err == io.EOF:
		return fmt.Errorf("the data is cut short, and lacks byte %d: %w", offset+int64(n), io.ErrUnexpectedEOF)
	}
	return err
}

// Units serves a ReadAt of size bytes from a function that can only produce whole
// units of the given size. It receives zeroed memory.
func Units(size int64, p []byte, offset int64, unit int, produce func(dst []byte, first, count int) error) (int, error) {
	if offset < 0 || offset >= size {
		return 0, io.EOF
	}
	if len(p) == 0 {
		return 0, nil
	}
	first, end := int(offset)/unit, (min(int(offset)+len(p), int(size))+unit-1)/unit
	if int(offset) == first*unit && len(p) == (end-first)*unit {
		clear(p)
		if err := produce(p, first, end-first); err != nil {
			return 0, err
		}
		return len(p), nil
	}
	units := make([]byte, (end-first)*unit)
	if err := produce(units, first, end-first); err != nil {
		return 0, err
	}
	return bytes.NewReader(units).ReadAt(p, offset%int64(unit))
}
