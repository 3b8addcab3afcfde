package step

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"github.com/heddle/heddle/internal/view"
)

// A Prompt is the start of a sequence, as spans that follow each other.
type Prompt []Span

// A Span is a run of positions in a prompt.
type Span struct {
	Tokens []int32

	// Embeddings, if there are any, hold a row for each token, which the model reads
	// in place of that token's own. The tokens are then only placeholders.
	Embeddings []float32

	// Key, unless it is zero, identifies the content that Embeddings were made from.
	Key Digest

	// Whole says that the tokens see each other, so a step cannot end among them.
	Whole bool

	// Audio, if the model transcribes, is on a prompt's only span, with a Key. Its Inputs
	// then go on past the tokens, to the end of the context.
	Audio *Audio

	// Inputs hold a value for each token. An input is 0 wherever no span gives it.
	Inputs map[Input][]int32
}

// Text returns the prompt that has only tokens.
func Text(tokens []int32) Prompt { return Prompt{{Tokens: tokens}} }

// Pair returns the prompt of two texts, of which the second begins at tokens[second].
func Pair(tokens []int32, second int) Prompt {
	ones := slices.Repeat([]int32{1}, len(tokens)-second)
	return Prompt{{Tokens: tokens[:second]}, {Tokens: tokens[second:], Inputs: map[Input][]int32{Segments: ones}}}
}

// Pooled returns the prompt of a text whose mean is that of tokens[from:to].
func Pooled(tokens []int32, from, to int) Prompt {
	if to-from == len(tokens) {
		return Text(tokens)
	}
	unpooled := slices.Repeat([]int32{1}, len(tokens))
	clear(unpooled[from:to])
	return Prompt{{Tokens: tokens, Inputs: map[Input][]int32{Unpooled: unpooled}}}
}

// Len returns the number of positions.
func (p Prompt) Len() (n int) {
	for _, s := range p {
		n += len(s.Tokens)
	}
	return n
}

// HasEmbeddings reports whether any span has them.
func (p Prompt) HasEmbeddings() bool {
	return slices.ContainsFunc(p, func(s Span) bool { return s.Embeddings != nil })
}

// Around returns the nearest positions before and after the given one at which a step
// may end. Outside a whole span, both are the position itself.
func (p Prompt) Around(position int) (before, after int) {
	if s, i := p.find(position); s.Whole && i > 0 {
		return position - i, position - i + len(s.Tokens)
	}
	return position, position
}

// value returns a per-token input at a position, which may lie past the prompt.
func (p Prompt) value(name Input, position int) int32 {
	if name == Positions {
		return int32(position)
	} else if len(p) == 1 && p[0].Audio != nil {
		return p[0].Inputs[name][position]
	}
	if name == Lag {
		position = min(position, p.Len()-1)
	}
	s, i := p.find(position)
	if values := s.Inputs[name]; values != nil {
		return values[i]
	}
	return 0
}

// find returns the span that holds a position, and the index in it. Past the
// prompt the span is empty.
func (p Prompt) find(position int) (Span, int) {
	for _, s := range p {
		if position < len(s.Tokens) {
			return s, position
		}
		position -= len(s.Tokens)
	}
	return Span{}, 0
}

// rows returns the embeddings of Tokens[from:to], which are empty if the span has none.
func (s Span) rows(from, to int) []float32 {
	width := len(s.Embeddings) / max(len(s.Tokens), 1)
	return s.Embeddings[from*width : to*width]
}

// A Digest stands for some content in the key of a cached page.
type Digest = [sha256.Size]byte

// Digests returns a digest for each page, of all that the prompt has there other
// than tokens. It is zero, or past the end of the list, for a page of plain tokens.
func (p Prompt) Digests(pageSize int) (digests []Digest) {
	start := 0
	for _, s := range p {
		for from := 0; from < len(s.Tokens) && (s.Embeddings != nil || s.Inputs != nil); {
			page, offset := (start+from)/pageSize, (start+from)%pageSize
			to := min(from+pageSize-offset, len(s.Tokens))
			digests = append(digests, make([]Digest, page+1-len(digests))...)

			h, rows := sha256.New(), s.rows(from, to)
			fmt.Fprintln(h, digests[page], offset, to-from, len(rows)) // another span may share the page
			if s.Key == (Digest{}) {
				h.Write(view.Bytes(rows))
			} else {
				fmt.Fprintln(h, s.Key, from)
			}
			for _, name := range slices.Sorted(maps.Keys(s.Inputs)) {
				fmt.Fprintf(h, "%q%v", name, s.Inputs[name][from:to])
			}
			digests[page], from = Digest(h.Sum(nil)), to
		}
		start += len(s.Tokens)
	}
	return digests
}
