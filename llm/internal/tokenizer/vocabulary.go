package tokenizer

import (
	"hash/maphash"
	"math/bits"
)

type kind uint8

// The kinds of token, numbered as in tokenizer.ggml.token_type and in SentencePiece.
const (
	Normal = iota + 1
	Unknown
	Control
	UserDefined
	Unused
	Byte
)

// A vocabulary holds the bytes that each token stands for, with the file's
// escapes undone. Its few flat arrays cost the garbage collector nothing to scan.
type vocabulary struct {
	text    string   // every token, end to end
	offsets []uint32 // token i is text[offsets[i]:offsets[i+1]]
	kinds   []kind

	// slots is an open-addressing hash table of the normal tokens. Merging
	// looks only here, so it can never assemble a control token from text.
	slots []int32
	seed  maphash.Seed
}

// Len returns the number of tokens.
func (v *vocabulary) Len() int { return len(v.kinds) }

func (v *vocabulary) has(id int32) bool { return uint(id) < uint(len(v.kinds)) }

// Spelling returns a token's bytes, even a control token's, or "" if there is no such token.
func (v *vocabulary) Spelling(id int32) string {
	if !v.has(id) {
		return ""
	}
	return v.text[v.offsets[id]:v.offsets[id+1]]
}

// Piece returns the bytes that a token adds to a text, which may be part of a
// character. Control and unused tokens add none.
func (v *vocabulary) Piece(id int32) string {
	if !v.has(id) || v.IsControl(id) || v.kinds[id] == Unused {
		return ""
	}
	return v.Spelling(id)
}

// IsControl reports whether the token is a signal to the model rather than text.
func (v *vocabulary) IsControl(id int32) bool {
	return v.has(id) && (v.kinds[id] == Control || v.kinds[id] == Unknown)
}

// index fills the hash table, to less than half so that probes are short.
func (v *vocabulary) index() {
	v.seed = maphash.MakeSeed()
	v.slots = make([]int32, 2<<bits.Len(uint(v.Len())))
	for i := range v.slots {
		v.slots[i] = None
	}
	for id, k := range v.kinds {
		if k != Normal {
			continue
		}
		if slot := v.slot(v.Spelling(int32(id))); *slot == None {
			*slot = int32(id)
		}
	}
}

// lookup returns the normal token that spells s, or None.
func (v *vocabulary) lookup(s string) int32 { return *v.slot(s) }

func (v *vocabulary) slot(s string) *int32 {
	mask := uint64(len(v.slots) - 1)
	for i := maphash.String(v.seed, s); ; i++ {
		if slot := &v.slots[i&mask]; *slot == None || v.Spelling(*slot) == s {
			return slot
		}
	}
}

// byteTokens returns the token for each single byte, or None.
func (v *vocabulary) byteTokens() (ids [256]int32) {
	for b := range ids {
		ids[b] = v.lookup(string([]byte{byte(b)}))
	}
	for id, k := range v.kinds {
		if k == Byte {
			ids[v.Spelling(int32(id))[0]] = int32(id)
		}
	}
	return ids
}
