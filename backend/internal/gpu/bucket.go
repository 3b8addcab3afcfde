package gpu

import (
	"math/bits"

	"github.com/heddle/heddle/internal/op"
)

// A bucket holds a level for each of a program's dimensions, and serves the runs
// whose counts are at most two to those powers. Levels are bytes so that a
// bucket can be looked up as a string.
type bucket []byte

func level(count int) byte { return byte(bits.Len(uint(max(count, 1) - 1))) }

// bound returns the largest count of a dimension in the bucket.
func (b bucket) bound(dim *op.Dim) int { return min(1<<b[dim.Index], dim.Max) }

// ladder returns the buckets in which all dimensions rise together. They are
// few, and every run fits one: the rung of its highest level.
func ladder(dims []*op.Dim) []bucket {
	top := byte(0)
	for _, dim := range dims {
		top = max(top, level(dim.Max))
	}
	rungs := make([]bucket, top+1)
	for rung := range rungs {
		for _, dim := range dims {
			rungs[rung] = append(rungs[rung], min(byte(rung), level(dim.Max)))
		}
	}
	return rungs
}
