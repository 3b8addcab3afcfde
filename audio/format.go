package audio

import (
	"bufio"
	"errors"
	"fmt"
	"io"

	"github.com/heddle/heddle/audio/internal/mp3"
)

// A decoder returns the mean of the channels for a short time, which may be none, until it
// returns io.EOF. The samples are good until the next call.
type decoder interface {
	Next() (samples []float32, rate int, err error)
}

// A source is a decoder whose failures are errors that name its format.
type source struct {
	format string
	decoder
}

func (s source) next() (samples []float32, rate int, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the %s decoder failed, so the file is probably damaged: %v", s.format, cause)
		}
	}()
	switch samples, rate, err = s.Next(); {
	case errors.Is(err, io.ErrUnexpectedEOF):
		err = fmt.Errorf("the %s file is cut short: %w", s.format, io.ErrUnexpectedEOF)
	case err != nil && err != io.EOF:
		err = fmt.Errorf("the %s file cannot be read: %w", s.format, err)
	}
	return samples, rate, err
}

// others are what people often have instead, by some bytes at an offset.
var others = []struct {
	at          int
	magic, name string
}{
	{4, "ftyp", "MP4 or M4A"}, {0, "\x1a\x45\xdf\xa3", "WebM or Matroska"}, {0, "FORM", "AIFF"}, {0, "caff", "CAF"},
	{0, "#!AMR", "AMR"}, {0, "\x30\x26\xb2\x75", "WMA"}, {0, ".snd", "Sun audio"}, {8, "AVI ", "AVI"}, {0, "RIFX", "big-endian WAV"},
	{0, "\xff\xf1", "AAC"}, {0, "\xff\xf9", "AAC"}, {0, "\xff\xfc", "MP2"}, {0, "\xff\xfd", "MP2"}, {0, "\xff\xf5", "MP2"},
	{0, "version https://git-lfs", "a Git LFS pointer"}, {0, "<", "HTML or XML"},
}

const formats = "WAV, FLAC, MP3 or Ogg"

func open(r *bufio.Reader) (source, error) {
	if err := mp3.SkipTags(r); err != nil {
		return source{}, fmt.Errorf("the file's ID3 tag cannot be read: %w", err)
	}
	start, err := r.Peek(mp3.Lookahead)
	has := func(at int, magic string) bool {
		return len(start) >= at+len(magic) && string(start[at:][:len(magic)]) == magic
	}
	switch {
	case err != nil && err != io.EOF:
		return source{}, err
	case len(start) == 0:
		return source{}, errors.New("the file is empty")
	case (has(0, "RIFF") || has(0, "RF64")) && has(8, "WAVE"):
		return source{"WAV", &wav{r: r}}, nil
	case has(0, "fLaC"):
		return source{"FLAC", &flac{r: r}}, nil
	case has(0, "OggS"):
		return source{"Ogg", &ogg{r: r}}, nil
	}
	for _, other := range others {
		if has(other.at, other.magic) {
			return source{}, fmt.Errorf("the file is %s, not %s", other.name, formats)
		}
	}
	for i := range len(start) { // an MP3 file may begin with padding, or within a frame
		if mp3.Starts(start[i:]) && (i == 0 || len(start)-i > 4096) {
			return source{"MP3", mp3.NewStream(r)}, nil
		}
	}
	return source{}, fmt.Errorf("the file is not %s: it begins with %q", formats, start[:min(8, len(start))])
}

// fill reads all of p, which the file must have.
func fill(r io.Reader, p []byte) error {
	_, err := io.ReadFull(r, p)
	return unexpected(err)
}

func skip(r io.Reader, n int64) error {
	_, err := io.CopyN(io.Discard, r, n)
	return unexpected(err)
}

func unexpected(err error) error {
	if err == io.EOF {
		return io.ErrUnexpectedEOF
	}
	return err
}
