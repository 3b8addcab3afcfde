// Package readat reads exact ranges of bytes.
package readat

import (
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
