package ops

import "math/bits"

// NewDivisor returns what divides any n below 2³¹ as (n + n×Multiplier>>32) >> Shift.
// It rounds 2^(32+shift)/d up. The result has 33 bits, and the top one is left implicit.
func NewDivisor(d int) Divisor {
	shift := bits.Len(uint(d - 1))
	return Divisor{uint32(d), uint32((uint64(1)<<shift-uint64(d))<<32/uint64(d) + 1), uint32(shift)}
}

const walkOperands = len(Walk{}.Strides[0])

// NewWalk takes the sizes of the axes, outermost first, and each operand's strides along them.
func NewWalk(sizes []int, strides ...[]int) Walk {
	w := Walk{Rank: int32(len(sizes))}
	for axis, size := range sizes {
		inner := len(sizes) - 1 - axis
		w.Sizes[inner] = NewDivisor(size)
		for i := range strides {
			w.Strides[inner][i] = uint32(strides[i][axis])
		}
	}
	return w
}
