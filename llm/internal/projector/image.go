package projector

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"image"
	"slices"

	"github.com/heddle/heddle/llm/internal/picture"
	"github.com/heddle/heddle/llm/internal/step"
)

// An Image is one use of an image in a prompt. [Projector.Lay] makes it from the size
// alone, [Projector.Read] takes the pixels, and [Projector.Prompt] encodes them.
type Image struct {
	layout
	grid   image.Point // of a tile's tokens
	source image.Image

	// Once it is read, it has either the tiles to encode or their embeddings.
	key   cacheKey
	parts []tile
	embedding
}

// An embedding is what a projector makes of an image.
type embedding struct {
	content step.Digest // of its pixels
	rows    []float32
}

// Lay decides how an image is shown, and reads no pixel.
func (p *Projector) Lay(source image.Image) (*Image, error) {
	if source == nil {
		return nil, errors.New("the image is nil")
	}
	size := source.Bounds().Size()
	if err := picture.Check(size); err != nil {
		return nil, err
	}
	l := p.lay(p, size)
	return &Image{layout: l, grid: l.tile.Div(p.unit()), source: source}, nil
}

// Text returns what stands for the image in a prompt. It has the projector's token so
// many times, and each of those is to become a run of the given length.
func (m *Image) Text() (text string, runs, length int) { return m.text, m.tiles, m.grid.X * m.grid.Y }

// Bytes returns the memory that an image holds at most, once it is read.
func (p *Projector) Bytes(m *Image) int64 {
	return int64(m.tiles) * (3*int64(m.tile.X*m.tile.Y) + 4*int64(m.grid.X*m.grid.Y)*int64(p.Images.Width))
}

// Read takes an image's pixels, after which its source is not used. One that was
// encoded lately in the same scope is not resized, and if it is a file not decoded.
func (p *Projector) Read(ctx context.Context, scope step.Digest, m *Image) (err error) {
	source := m.source
	file, isFile := source.(*picture.File)
	if m.source = nil; isFile {
		if m.key = (cacheKey{scope, sha256.Sum256(file.Data)}); p.cache.find(m) {
			return nil
		}
	}
	select {
	case p.readers <- struct{}{}:
		defer func() { <-p.readers }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if isFile {
		if source, err = file.Decode(file.Data); err != nil {
			return err
		}
	}
	pixels, hash := picture.Flatten(source), sha256.New()
	fmt.Fprintln(hash, pixels.Size)
	hash.Write(pixels.Pix)
	if m.content = step.Digest(hash.Sum(nil)); !isFile {
		m.key = cacheKey{scope, m.content}
	}
	if !p.cache.find(m) {
		m.parts = m.cut(pixels)
	}
	return nil
}

// Prompt returns the spans of some tokens, in which runs of the placeholder stand for
// the tiles of images that have been read. It encodes those that need it.
func (p *Projector) Prompt(ctx context.Context, tokens []int32, placeholder int32, images []*Image) (prompt step.Prompt, err error) {
	lag := int32(0)
	text := func(n int) {
		if span := (step.Span{Tokens: tokens[:n]}); n > 0 {
			if lag != 0 {
				span.Inputs = map[step.Input][]int32{step.Lag: slices.Repeat([]int32{lag}, n)}
			}
			prompt, tokens = append(prompt, span), tokens[n:]
		}
	}
	for _, m := range images {
		if err := p.encode(ctx, m); err != nil {
			return nil, err
		}
		n := m.grid.X * m.grid.Y
		for rows := range slices.Chunk(m.rows, n*p.Images.Width) {
			text(slices.Index(tokens, placeholder))
			span := step.Span{Tokens: tokens[:n], Embeddings: rows, Key: m.content, Whole: p.Images.Whole > 0, Inputs: p.inputsOf(m.grid, lag)}
			if prompt, tokens = append(prompt, span), tokens[n:]; p.Images.MultiAxis {
				lag += int32(n - max(m.grid.X, m.grid.Y)) // text goes on from the image's farthest position
			}
		}
	}
	text(len(tokens))
	return prompt, nil
}

// inputsOf returns what the decoder reads of a tile's tokens, beside their embeddings.
func (p *Projector) inputsOf(grid image.Point, lag int32) map[step.Input][]int32 {
	inputs, i := map[step.Input][]int32{}, int32(0)
	add := func(name step.Input, value int32) { inputs[name] = append(inputs[name], value) }
	for at := range points(grid) {
		if p.Images.MultiAxis { // time stands still
			add(step.Lag, lag+i)
			add(step.Row, int32(at.Y))
			add(step.Column, int32(at.X))
		}
		if i++; p.Images.Whole > 0 {
			add(step.Ahead, int32(grid.X*grid.Y)-i)
		}
	}
	return inputs
}
