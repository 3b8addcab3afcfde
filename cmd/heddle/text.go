package main

import (
	"bytes"
	"fmt"
	"io"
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

// readText returns the text of a file, or of standard input for "-", without a
// byte-order mark and with LF for CRLF. It is UTF-8, or UTF-16 with a mark.
func readText(con console, path string) (string, error) {
	r := con.in
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return "", err
		}
		defer file.Close()
		r = file
	}
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, encodings.BOMOverride(transform.Nop)), maxText+1))
	switch {
	case err != nil:
		return "", err
	case len(text) > maxText:
		return "", fmt.Errorf("%s is larger than the limit of %d MiB", path, maxText>>20)
	case !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0: // as in UTF-16 without a mark
		return "", fmt.Errorf("%s is not UTF-8 text", path)
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n"), nil
}

// readFilled is like readText for a setting, which would be ignored if it were empty.
func readFilled(con console, path string) (string, error) {
	text, err := readText(con, path)
	if err == nil && strings.TrimSpace(text) == "" {
		err = fmt.Errorf("%s is empty", path)
	}
	return text, err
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
