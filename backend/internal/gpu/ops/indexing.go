package ops

import (
	"math/bits"

	"github.com/heddle/heddle/internal/op"
)

// A divisor divides any n below 2³¹ as (n + n×Multiplier>>32) >> Shift.
type divisor struct{ Value, Multiplier, Shift uint32 }

// newDivisor rounds 2^(32+shift)/d up. The result has 33 bits, and the top one is left implicit.
func newDivisor(d int) divisor {
	shift := bits.Len(uint(d - 1))
	return divisor{uint32(d), uint32((uint64(1)<<shift-uint64(d))<<32/uint64(d) + 1), uint32(shift)}
}

const walkOperands = 4

// A walk maps an element's number to its offset in each of several operands.
type walk struct {
	Rank    int32
	Sizes   [op.MaxRank]divisor
	Strides [op.MaxRank][walkOperands]uint32
}

// newWalk takes the sizes of the axes, outermost first, and each operand's strides along them.
func newWalk(sizes []int, strides ...[]int) walk {
	w := walk{Rank: int32(len(sizes))}
	for axis, size := range sizes {
		inner := len(sizes) - 1 - axis
		w.Sizes[inner] = newDivisor(size)
		for i := range strides {
			w.Strides[inner][i] = uint32(strides[i][axis])
		}
	}
	return w
}
