// Package bits reads bit fields and prefix codes.
package bits

// A Reader gives zeros past the end of its data.
type Reader struct {
	Data     []byte
	At       int  // in bits
	LowFirst bool // bytes and fields both start with their lowest bit
}

// Overrun reports whether any bit was read from past the end.
func (r *Reader) Overrun() bool { return r.At > 8*len(r.Data) }

func (r *Reader) bit() int {
	i, shift := r.At>>3, r.At&7
	if r.At++; i >= len(r.Data) {
		return 0
	} else if !r.LowFirst {
		shift = 7 - shift
	}
	return int(r.Data[i] >> shift & 1)
}

// Flag reads one bit.
func (r *Reader) Flag() bool { return r.bit() == 1 }

// Read reads a field of up to 31 bits.
func (r *Reader) Read(n int) (field int) {
	for i := range n {
		if r.LowFirst {
			field |= r.bit() << i
		} else {
			field = field<<1 | r.bit()
		}
	}
	return field
}

// A Code is a binary tree. A branch is the index of a node, the complement of a symbol, or 0 if no word goes there.
type Code [][2]int32

// MaxLength is that of the longest word.
const MaxLength = 32

// NewCode gives each symbol in turn the lowest free word of its length. A length of 0
// has no word. It reports false if the words run out.
func NewCode(lengths []uint8) (code Code, ok bool) {
	// At each depth there is at most one free branch, and the deepest is the lowest.
	type branch struct{ node, bit int32 }
	var free [MaxLength + 1][]branch
	code, free[1] = Code{{}}, []branch{{0, 1}, {0, 0}}
	for symbol, length := range lengths {
		depth := length
		for depth > 0 && len(free[depth]) == 0 {
			depth--
		}
		if length == 0 {
			continue
		} else if depth == 0 {
			return nil, false
		}
		last := len(free[depth]) - 1
		b := free[depth][last]
		for free[depth] = free[depth][:last]; depth < length; depth++ {
			node := int32(len(code))
			code = append(code, [2]int32{})
			code[b.node][b.bit], b, free[depth+1] = node, branch{node, 0}, append(free[depth+1], branch{node, 1})
		}
		code[b.node][b.bit] = ^int32(symbol)
	}
	return code, true
}

// Symbol reads a word. One that is not in the code gives 0, and overruns the reader.
func (r *Reader) Symbol(code Code) int {
	for node := int32(0); ; {
		if node = code[node][r.bit()]; node < 0 {
			return int(^node)
		} else if node == 0 {
			r.At = max(r.At, 8*len(r.Data)+1)
			return 0
		}
	}
}
