package modelfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSideFile bounds the files that accompany weights and are read whole.
const MaxSideFile = 128 << 20

// ReadFile reads a file that accompanies weights.
func ReadFile(fsys fs.FS, name string) ([]byte, error) {
	file, err := fsys.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, MaxSideFile+1))
	if len(data) > MaxSideFile {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB", name, MaxSideFile>>20)
	}
	return data, err
}

// ReadText is like ReadFile, and honours a byte-order mark.
func ReadText(fsys fs.FS, name string) ([]byte, error) {
	data, err := ReadFile(fsys, name)
	if err != nil {
		return nil, err
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return data, err
}

// ReadJSON decodes a file into each of the values.
func ReadJSON(fsys fs.FS, name string, values ...any) error {
	data, err := ReadText(fsys, name)
	if err != nil {
		return err
	}
	for _, v := range values {
		err := json.Unmarshal(data, v)
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok && syntax.Offset <= 1 {
			return fmt.Errorf("%s is not JSON: %s", name, Describe(data[:min(len(data), Prefix)]))
		} else if ok {
			return fmt.Errorf("%s: byte %d: %w", name, syntax.Offset, err)
		} else if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			return fmt.Errorf("%s: unexpected %s for %q", name, mismatch.Value, mismatch.Field)
		} else if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}
