package tokenizer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// bpe cuts a text into words, and joins neighbours in the order of a list of merges.
type bpe struct {
	*vocabulary
	pre   *preTokenizer
	bytes [256]int32

	// The merges whose left token is i are merges[first[i]:first[i+1]], in
	// order of their right token.
	first  []uint32
	merges []merge
}

type merge struct {
	right, id int32
	rank      uint32
}

// newBPE reads merges written as "left right" with the escapes that unescape undoes.
func newBPE(v *vocabulary, merges []string, unescape func([]byte, string) []byte) (*bpe, error) {
	b := &bpe{vocabulary: v, bytes: v.byteTokens(), first: make([]uint32, v.Len()+1)}
	type entry struct {
		left int32
		merge
	}
	entries := make([]entry, 0, len(merges))
	var text []byte
	for rank, m := range merges {
		// The left token may itself begin with a space.
		space := 1 + strings.IndexByte(m[min(1, len(m)):], ' ')
		if space == 0 {
			return nil, fmt.Errorf("tokenizer.ggml.merges: entry %d, %.40q, is not two tokens", rank, m)
		}
		text = unescape(text[:0], m[:space])
		cut := len(text)
		text = unescape(text, m[space+1:])
		left, right, id := v.lookup(string(text[:cut])), v.lookup(string(text[cut:])), v.lookup(string(text))
		if left != None && right != None && id != None {
			entries = append(entries, entry{left, merge{right, id, uint32(rank)}})
			b.first[left]++
		}
	}
	// A counting sort by left token, after which first[i] has moved from a group's end to its start.
	for i := range v.Len() {
		b.first[i+1] += b.first[i]
	}
	b.merges = make([]merge, len(entries))
	for _, e := range entries {
		b.first[e.left]--
		b.merges[b.first[e.left]] = e.merge
	}
	for i := range v.Len() {
		slices.SortFunc(b.merges[b.first[i]:b.first[i+1]], func(x, y merge) int {
			return cmp.Or(cmp.Compare(x.right, y.right), cmp.Compare(x.rank, y.rank))
		})
	}
	return b, nil
}

func (b *bpe) join(left, right int32, _ string) (int32, uint32) {
	if left == None {
		return None, 0
	}
	group := b.merges[b.first[left]:b.first[left+1]]
	i, ok := slices.BinarySearchFunc(group, right, func(m merge, right int32) int { return int(m.right - right) })
	if !ok {
		return None, 0
	}
	return group[i].id, group[i].rank
}

func (b *bpe) encode(e *encoder, text string) {
	b.pre.split(text, func(word string) {
		if b.pre.wholeWords {
			if id := b.lookup(word); id != None {
				e.ids = append(e.ids, id)
				return
			}
		}
		e.splitBytes(word, &b.bytes)
		e.merge(word, b, &b.bytes)
	})
}

// runeBPE is Gemma 4's BPE, which starts from characters and has lines for words.
type runeBPE struct{ *bpe }

func (b runeBPE) encode(e *encoder, text string) {
	b.pre.split(text, func(line string) {
		if id := b.lookup(line); line[0] == '\n' && id != None {
			e.ids = append(e.ids, id)
			return
		}
		e.splitRunes(line, b.vocabulary)
		e.merge(line, b, &b.bytes)
	})
}

// unprintable lists the bytes that a byte-level vocabulary writes as U+0100 and
// onwards. It writes every other byte as the character of the same number.
var unprintable = func() (bytes []byte) {
	for b := range 256 {
		if b <= ' ' || 0x7f <= b && b <= 0xa0 || b == 0xad {
			bytes = append(bytes, byte(b))
		}
	}
	return bytes
}()

// ByteLevel returns the spelling of some bytes in a byte-level vocabulary.
func ByteLevel(bytes string) string {
	spelt := make([]rune, len(bytes))
	for i, b := range []byte(bytes) {
		spelt[i] = rune(b)
		if place, ok := slices.BinarySearch(unprintable, b); ok {
			spelt[i] = 0x100 + rune(place)
		}
	}
	return string(spelt)
}

// appendByteLevel appends the bytes that a token of a byte-level vocabulary stands for.
func appendByteLevel(dst []byte, token string) []byte {
	for _, r := range token {
		switch {
		case r < 0x100:
			dst = append(dst, byte(r))
		case int(r-0x100) < len(unprintable):
			dst = append(dst, unprintable[r-0x100])
		default:
			dst = append(dst, string(r)...)
		}
	}
	return dst
}

// appendSpaced appends a token with its space marks turned into spaces.
func appendSpaced(dst []byte, token string) []byte {
	return append(dst, strings.ReplaceAll(token, spaceMark, " ")...)
}
