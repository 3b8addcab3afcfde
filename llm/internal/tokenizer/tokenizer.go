// Package tokenizer turns text into token ids and back, with the vocabulary of a
// GGUF file: SentencePiece's BPE and Unigram, BPE over bytes or characters, or WordPiece.
package tokenizer

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unsafe"
)

// None stands for a token that the vocabulary lacks.
const None int32 = -1

// A Tokenizer is immutable, and safe for concurrent use.
type Tokenizer struct {
	vocabulary
	normalizer normalizer
	model      model
	specials   specials
	ends       []int32 // the tokens that end a generation, sorted

	bos, eos, separator int32
	addBOS, addEOS      bool
	// twoSeparators joins a pair as RoBERTa does: <s> a </s></s> b </s>, all in one segment.
	twoSeparators bool
	// spacePrefix puts a space before each run of ordinary text.
	spacePrefix bool
	// prependScheme limits that as Metaspace does in the tokenizers library. With "always", a
	// run that begins with a space gets none. With "first", nor does one after a special token.
	prependScheme string
	// edges holds the special tokens that have a rule about the text beside them.
	edges map[int32]edge
}

// A model encodes normalized text that holds no special token.
type model interface {
	encode(e *encoder, text string)
}

// An encoder is the state of one call to Encode.
type encoder struct {
	ctx context.Context // once it is done, ids mean nothing
	ids []int32
	normalized
	merger
	paths []path

	// Only while locating.
	spans    []Span // of ids
	unknowns []unknown
}

// Options say how Encode treats special tokens.
type Options struct {
	// AddSpecial adds the tokens that the model wants around a text, such as BOS.
	AddSpecial bool
	// ParseControl turns the spelling of a control token into that token.
	// User-defined tokens are always recognized.
	ParseControl bool
	// Allow, if set, replaces ParseControl. It decides for each special token,
	// control or user-defined, that is spelt at text[start:end].
	Allow func(id int32, start, end int) bool
}

// Encode appends the ids of text to dst, in O(n log n) time.
func (t *Tokenizer) Encode(dst []int32, text string, options Options) []int32 {
	e := &encoder{ctx: context.Background(), ids: dst}
	t.encode(e, text, options)
	return e.ids
}

// EncodeAtMost is like Encode, but its time and memory follow limit and not the size
// of text. If text has more tokens than limit, whole is false and ids are the first of
// them, still ended by the marker that AddSpecial asks for. The only error is ctx's.
func (t *Tokenizer) EncodeAtMost(ctx context.Context, text string, limit int, options Options) (ids []int32, whole bool, err error) {
	e := encoders.Get().(*encoder)
	e.ctx = ctx
	ids, whole, err = t.encodeAtMost(e, text, limit, options)
	if ids, e.ctx = slices.Clone(ids), nil; len(text) <= maxPooledText {
		encoders.Put(e)
	}
	return ids, whole, err
}

// encoders keeps the buffers of short texts, which come by the thousand.
var encoders = sync.Pool{New: func() any { return new(encoder) }}

const maxPooledText = 1 << 14

func (t *Tokenizer) encodeAtMost(e *encoder, text string, limit int, options Options) (ids []int32, whole bool, err error) {
	// Cutting a text changes only its last tokens, and most of them if the cut is
	// inside a special token. So ever longer prefixes are tried until one has too many.
	const unsettled, ampleBytesPerToken = maxSpecialBytes, 6
	limit = max(limit, 0)
	for size := ampleBytesPerToken * (min(limit, len(text)) + unsettled); ; size *= 2 {
		e.ids, e.spans = e.ids[:0], e.spans[:0]
		t.encode(e, text[:min(size, len(text))], options)
		if err := e.ctx.Err(); err != nil {
			return nil, false, err
		}
		if size >= len(text) || len(e.ids)-unsettled > limit {
			break
		}
	}
	if len(e.ids) <= limit {
		return e.ids, true, nil
	}
	if ids = e.ids[:limit]; options.AddSpecial && t.addEOS && limit > 0 {
		ids[limit-1] = t.eos
	}
	return ids, false, nil
}

func (t *Tokenizer) encode(e *encoder, text string, options Options) {
	allow := func(id int32, start, end int) bool {
		switch {
		case t.edges[id]&singleWord != 0 && touchesWord(text[:start], text[end:]):
			return false
		case options.Allow != nil:
			return options.Allow(id, start, end)
		}
		return options.ParseControl || !t.IsControl(id)
	}
	if options.AddSpecial && t.addBOS {
		e.addSpecial(t.bos, Span{})
	}
	for from := 0; from < len(text); {
		id, start, end := t.specials.find(text, from, allow)
		before := text[from:start]
		if t.edges[id]&stripLeft != 0 {
			before = strings.TrimRightFunc(before, unicode.IsSpace)
		}
		t.encodeOrdinary(e, before, from)
		if id == None {
			break
		}
		e.addSpecial(id, Span{start, end})
		from = end
		if t.edges[id]&stripRight != 0 {
			from = len(text) - len(strings.TrimLeftFunc(text[end:], unicode.IsSpace))
		}
	}
	if options.AddSpecial && t.addEOS {
		e.addSpecial(t.eos, Span{len(text), len(text)})
	}
}

// encodeOrdinary takes a run of text without special tokens, which begins at offset in the whole.
func (t *Tokenizer) encodeOrdinary(e *encoder, text string, offset int) {
	if text == "" {
		return
	}
	e.reset()
	spaced := t.prependScheme != "" && (text[0] == ' ' || strings.HasPrefix(text, spaceMark))
	if t.spacePrefix && !spaced && (offset == 0 || t.prependScheme != "first") {
		e.replace(" ", Span{})
	}
	t.normalizer.normalize(&e.normalized, text)
	text = unsafe.String(unsafe.SliceData(e.text), len(e.text)) // no model keeps it
	if t.model.encode(e, text); e.locating && e.ctx.Err() == nil {
		e.locate(&t.vocabulary, text, offset)
	}
}

// Pair returns the input of a cross-encoder, such as [CLS] a [SEP] b [SEP], for two texts
// that were encoded without AddSpecial. The second segment, if any, begins at ids[second].
func (t *Tokenizer) Pair(a, b []int32) (ids []int32, second int) {
	ids = make([]int32, 0, len(a)+len(b)+4)
	if t.addBOS {
		ids = append(ids, t.bos)
	}
	if ids = append(ids, a...); t.addEOS {
		ids = append(ids, t.eos)
	} else if t.separator != None {
		ids = append(ids, t.separator)
	}
	if second = len(ids); t.twoSeparators {
		return append(append(append(ids, t.eos), b...), t.eos), len(ids) + len(b) + 2
	}
	if ids = append(ids, b...); t.addEOS {
		ids = append(ids, t.eos)
	}
	return ids, second
}

// Decode returns the text of ids, without control tokens and without the spaces
// that Encode adds. It is not valid UTF-8 if ids begin or end within a character.
func (t *Tokenizer) Decode(ids []int32) (string, error) {
	_, words := t.model.(*wordPiece)
	var text strings.Builder
	prefixed := t.spacePrefix || words
	for _, id := range ids {
		if !t.has(id) {
			return "", fmt.Errorf("token %d is outside the vocabulary of %d", id, t.Len())
		}
		piece := t.Piece(id)
		if piece == "" {
			continue
		}
		if prefixed && t.kinds[id] != UserDefined {
			piece = strings.TrimPrefix(piece, " ")
		}
		text.WriteString(piece)
		prefixed = t.spacePrefix && t.prependScheme != "first" && t.kinds[id] == UserDefined
	}
	return text.String(), nil
}

// Special returns the control or user-defined token with this spelling, or None.
func (t *Tokenizer) Special(spelling string) int32 { return t.specials.lookup(spelling) }

// Ends returns the tokens that end a generation, in order. The caller must not change them.
func (t *Tokenizer) Ends() []int32 { return t.ends }

// IsEnd reports whether the token ends a generation.
func (t *Tokenizer) IsEnd(id int32) bool { _, ok := slices.BinarySearch(t.ends, id); return ok }

// BOS returns the token that begins a text, or None.
func (t *Tokenizer) BOS() int32 { return t.bos }

// EOS returns the token that ends a text, or None.
func (t *Tokenizer) EOS() int32 { return t.eos }

// AddsBOS reports whether the model wants BOS before a text.
func (t *Tokenizer) AddsBOS() bool { return t.addBOS }

// AddsEOS reports whether the model wants EOS after a text.
func (t *Tokenizer) AddsEOS() bool { return t.addEOS }
