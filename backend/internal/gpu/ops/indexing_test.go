package ops

import (
	"math"
	"testing"

	"pgregory.net/rapid"
)

func TestDivisor(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := rapid.IntRange(1, math.MaxInt32).Draw(t, "divisor")
		d, near := NewDivisor(value), rapid.IntRange(0, math.MaxInt32).Draw(t, "dividend")
		// Rounding goes wrong first beside a multiple, and at the top of the range.
		for _, n := range []int{near, near / value * value, max(near/value*value-1, 0), math.MaxInt32/value*value - 1, math.MaxInt32} {
			if got := (uint32(uint64(n)*uint64(d.Multiplier)>>32) + uint32(n)) >> d.Shift; int(got) != n/value {
				t.Fatalf("%d / %d gives %d", n, value, got)
			}
		}
	})
}
