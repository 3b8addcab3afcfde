package modelfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"regexp"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/heddle/heddle/internal/readat"
)

// The limits on the files that accompany weights and are read whole.
const (
	maxSideFile = 128 << 20
	maxValues   = 1 << 23 // in JSON; the largest tokenizers have two million
)

// ReadFile reads a file that accompanies weights.
func ReadFile(fsys fs.FS, name string) ([]byte, error) {
	var files Set
	defer files.Close()
	r, err := files.Open(fsys, name)
	if err != nil {
		return nil, err
	}
	if r.Size() > maxSideFile {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB", name, maxSideFile>>20)
	}
	data := make([]byte, r.Size())
	return data, readat.Full(r, data, 0)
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

// CheckValues refuses JSON of too many values, each of which may take two bytes
// there and a hundred once decoded. Punctuation inside strings counts too.
func CheckValues(data []byte) error {
	if bytes.Count(data, []byte(","))+bytes.Count(data, []byte("["))+bytes.Count(data, []byte("{")) > maxValues {
		return fmt.Errorf("the JSON is past the limit of %d values", maxValues)
	}
	return nil
}

var infinity, stringOrInfinity = []byte("Infinity"), regexp.MustCompile(`"(?:[^"\\]|\\.)*"|Infinity`)

// ReadJSON decodes a file into each of the values. Python's Infinity reads as 1e999, which
// is an error only where it is decoded as a number.
func ReadJSON(fsys fs.FS, name string, values ...any) error {
	data, err := ReadText(fsys, name)
	if err != nil {
		return err
	}
	if err := CheckValues(data); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if bytes.Contains(data, infinity) && !json.Valid(data) {
		data = stringOrInfinity.ReplaceAllFunc(data, func(match []byte) []byte {
			if match[0] == '"' {
				return match
			}
			return []byte("1e999")
		})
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
