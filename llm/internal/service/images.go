package service

import (
	"encoding/base64"
	"image"
	"net/url"
	"strings"
	"unicode"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/images"
	"github.com/heddle/heddle/llm/internal/picture"
)

// ImageOfURL reads the image of a data: URL. Any other is refused: the server fetches nothing.
func ImageOfURL(param, address string) (image.Image, error) {
	const scheme = "data:"
	header, data, ok := strings.Cut(strings.TrimSpace(address), ",")
	if header = strings.ToLower(header); !ok || !strings.HasPrefix(header, scheme) {
		return nil, Invalid(param, "an image must be a data: URL, since the server fetches no other")
	}
	data, err := url.PathUnescape(data)
	switch {
	case err != nil:
		return nil, Invalid(param, "the image's URL has a %% that begins no escape")
	case strings.HasSuffix(header, "base64"):
		return ImageOfBase64(param, data)
	}
	return imageOf(param, []byte(data))
}

// ImageOfBase64 takes either alphabet, with or without padding and white space.
func ImageOfBase64(param, text string) (image.Image, error) {
	data, err := base64.RawStdEncoding.DecodeString(strings.Map(func(r rune) rune {
		switch {
		case r == '-':
			return '+'
		case r == '_':
			return '/'
		case r == '=' || unicode.IsSpace(r):
			return -1
		}
		return r
	}, text))
	if err != nil {
		return nil, Invalid(param, "the image's data is not base64")
	}
	return imageOf(param, data)
}

// imageOf reads only the header. The model decodes the rest once the request is admitted,
// a few images at a time, and not at all if it has seen the file. The format is known by
// the content, since clients often name the wrong one.
func imageOf(param string, data []byte) (image.Image, error) {
	size, err := images.Size(data)
	if err != nil {
		return nil, Invalid(param, "%v", err)
	}
	return &picture.File{Data: data, Size: size, Decode: images.Decode}, nil
}

// Content gathers the parts of a message in order.
type Content struct {
	Separator string // between two texts that have no image between them

	text      strings.Builder
	afterText bool
	images    []image.Image
	offsets   []int
}

// Lead adds text that the first part follows directly.
func (c *Content) Lead(text string) { c.text.WriteString(text) }

func (c *Content) AddText(text string) {
	if c.afterText {
		c.text.WriteString(c.Separator)
	}
	c.text.WriteString(text)
	c.afterText = true
}

func (c *Content) AddImage(m image.Image) {
	c.images, c.offsets, c.afterText = append(c.images, m), append(c.offsets, c.text.Len()), false
}

// Empty reports whether nothing was added.
func (c *Content) Empty() bool { return !c.afterText && c.images == nil }

// Fill gives a message the content.
func (c *Content) Fill(m *llm.Message) {
	m.Content, m.Images, m.ImageOffsets = c.text.String(), c.images, c.offsets
}
