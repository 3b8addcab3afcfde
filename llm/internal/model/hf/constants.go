package hf

import (
	"bytes"
	"slices"
	"strconv"

	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/internal/readat"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/tensor"
)

// Constants reads a vector of 64-bit integers, which GGUF keeps in a key.
func (w *Weights) Constants(name string, length int) []uint64 {
	values := make([]uint64, length)
	if t := w.take(name, tensor.Shape{length}, "I64"); w.err == nil {
		w.err = readat.Full(t, view.Bytes(values), 0)
	}
	return values
}

// Join puts the parts of a tensor together along an axis. They must be of one type.
func (w *Weights) Join(name string, axis int, parts ...tensor.Source) tensor.Source {
	if slices.ContainsFunc(parts, func(p tensor.Source) bool { return p.Type() != parts[0].Type() }) {
		w.fail("the parts of tensor %q differ in their dtype", name)
	}
	if w.err != nil {
		return parts[0]
	}
	return derive.Join(axis, parts)
}

// Respell gives a string its usual spelling, wherever it is in a key's value.
func (s Settings) Respell(key, other, usual string) {
	if text := s.values[key]; text != nil {
		s.values[key] = bytes.ReplaceAll(text, []byte(strconv.Quote(other)), []byte(strconv.Quote(usual)))
	}
}
