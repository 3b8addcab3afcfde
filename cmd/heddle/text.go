package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"iter"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	encodings "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxText is far more than any context holds, and ends a stream that has no end.
const maxText = 256 << 20

// openText opens a file, or standard input for "-", as UTF-8 without a byte-order mark.
// It may be UTF-16 with a mark. Reads give up when ctx ends, which those of a pipe do not.
func openText(ctx context.Context, con console, path string) (io.ReadCloser, error) {
	if _, err := os.Stat(path); err != nil && path != "-" {
		return nil, err
	}
	r, w := io.Pipe()
	stop := context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })
	go func() {
		defer stop()
		source := con.in
		if path != "-" {
			file, err := os.Open(path) // which waits for the writer of a named pipe
			if err != nil {
				w.CloseWithError(err)
				return
			}
			defer file.Close()
			source = file
		}
		_, err := io.Copy(w, transform.NewReader(source, encodings.BOMOverride(transform.Nop)))
		w.CloseWithError(err)
	}()
	return r, nil
}

func checkText(text []byte, name string) error {
	switch {
	case len(text) > maxText:
		return fmt.Errorf("%s is larger than the limit of %d MiB", name, maxText>>20)
	case !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0: // as in UTF-16 without a mark
		return fmt.Errorf("%s is not UTF-8 text", name)
	}
	return nil
}

// readExact returns the whole text of a file, with its line ends as they are.
func readExact(ctx context.Context, con console, path string) (string, error) {
	r, err := openText(ctx, con, path)
	if err != nil {
		return "", err
	}
	defer r.Close()
	text, err := io.ReadAll(io.LimitReader(r, maxText+1))
	return string(text), cmp.Or(err, checkText(text, path))
}

// readText is like readExact, with LF for CRLF and CR.
func readText(ctx context.Context, con console, path string) (string, error) {
	text, err := readExact(ctx, con, path)
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), err
}

// readFilled is like readText for a setting, which would be ignored if it were empty.
func readFilled(ctx context.Context, con console, path string) (string, error) {
	text, err := readText(ctx, con, path)
	if err == nil && strings.TrimSpace(text) == "" {
		err = fmt.Errorf("%s is empty", path)
	}
	return text, err
}

// lines yields each line of a text as soon as it has ended, with LF, CRLF or CR.
func lines(r io.Reader, name string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		var line []byte
		input, previous := bufio.NewReader(r), byte(0)
		for number := 1; ; {
			b, err := input.ReadByte()
			switch {
			case err == io.EOF && len(line) == 0:
				return
			case err != nil && err != io.EOF:
				yield("", err)
				return
			case b == '\n' && previous == '\r':
			case b == '\n' || b == '\r' || err == io.EOF || len(line) > maxText:
				err := checkText(line, fmt.Sprintf("line %d of %s", number, name))
				if !yield(string(line), err) || err != nil {
					return
				}
				line, number = line[:0], number+1
			default:
				line = append(line, b)
			}
			previous = b
		}
	}
}

// printable escapes whatever a terminal might act on, in text that came from a file.
func printable(s string) string { return escape(s, strconv.IsPrint) }

// harmless is like printable for what a model says, which has lines, tabs and joiners.
func harmless(s string) string {
	return escape(s, func(r rune) bool { return !unicode.IsControl(r) || r == '\n' || r == '\t' })
}

func escape(s string, keep func(rune) bool) string {
	var b strings.Builder
	for _, r := range s {
		if keep(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}
