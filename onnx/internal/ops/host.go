package ops

import (
	"cmp"
	"slices"

	"github.com/heddle/heddle/onnx/internal/proto"
)

// The sizes of these results depend on the data, so no graph can hold them.
var hostOps = table{
	"NonZero": {"#X -> Y", func(c *call) {
		shape, found := c.shape(0), nonzero(c.value(0))
		coordinates := make([]int64, len(shape)*len(found))
		for i, rest := range found {
			for axis, size := range slices.Backward(shape) {
				coordinates[axis*len(found)+i], rest = int64(rest%size), rest/size
			}
		}
		c.give(hostValue(proto.Int64, coordinates, len(shape), len(found)))
	}},
	"Compress": {"#input #condition -> output; axis", func(c *call) {
		v, axis := c.alongAxisOrFlat()
		c.give(v.take(axis, nonzero(c.value(1))))
	}},
	"Unique": {"#X -> Y indices inverse_indices counts; axis sorted", func(c *call) {
		if c.value(0).Type.IsFloat() {
			unique(c, (*Value).floats)
		} else {
			unique(c, (*Value).int64s)
		}
	}},
	"NonMaxSuppression": {"#boxes #scores #max_output_boxes_per_class #iou_threshold #score_threshold -> selected_indices; center_point_box", suppress},
}

func nonzero(v *Value) (indices []int) {
	for i, x := range v.floats() {
		if x != 0 {
			indices = append(indices, i)
		}
	}
	return indices
}

// alongAxisOrFlat returns the first input, as a vector if the node has no axis.
func (c *call) alongAxisOrFlat() (*Value, int) {
	if c.Attributes["axis"] == nil {
		return c.value(0).reshaped(c.shape(0).Elements()), 0
	}
	return c.value(0).reshaped(c.shape(0)...), c.axis(0)
}

func unique[E cmp.Ordered](c *call, elements func(*Value) []E) {
	v, axis := c.alongAxisOrFlat()
	order := count(v.Shape[axis])
	entries := make([][]E, len(order))
	for i := range entries {
		entries[i] = elements(v.take(axis, []int{i}))
	}
	slices.SortStableFunc(order, func(i, j int) int { return slices.Compare(entries[i], entries[j]) })
	var groups [][]int // of the indices of equal entries
	for _, i := range order {
		if len(groups) == 0 || slices.Compare(entries[groups[len(groups)-1][0]], entries[i]) != 0 {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], i)
	}
	if c.int("sorted", 1) == 0 {
		slices.SortFunc(groups, func(a, b []int) int { return a[0] - b[0] })
	}
	var firsts, counts []int
	inverse := make([]int, len(order))
	for g, group := range groups {
		firsts, counts = append(firsts, group[0]), append(counts, len(group))
		for _, i := range group {
			inverse[i] = g
		}
	}
	c.give(v.take(axis, firsts), vector(firsts), vector(inverse), vector(counts))
}

// A box has its least corner first.
type box [2][2]float32

func (b box) area() float32 { return max(b[1][0]-b[0][0], 0) * max(b[1][1]-b[0][1], 0) }

// overlap returns the intersection over the union.
func (b box) overlap(o box) float32 {
	shared := box{{max(b[0][0], o[0][0]), max(b[0][1], o[0][1])}, {min(b[1][0], o[1][0]), min(b[1][1], o[1][1])}}.area()
	return shared / (b.area() + o.area() - shared)
}

func suppress(c *call) {
	var boxes []box
	for b := range slices.Chunk(c.value(0).floats(), 4) {
		if c.flag("center_point_box") {
			b = []float32{b[0] - b[2]/2, b[1] - b[3]/2, b[0] + b[2]/2, b[1] + b[3]/2}
		}
		boxes = append(boxes, box{{min(b[0], b[2]), min(b[1], b[3])}, {max(b[0], b[2]), max(b[1], b[3])}})
	}
	scores, classes, n := c.value(1).floats(), c.shape(1)[1], c.shape(1)[2]
	need(slices.Equal(c.shape(0), []int{c.shape(1)[0], n, 4}), "the boxes %v do not fit the scores %v", c.shape(0), c.shape(1))
	most, overlap := only(c.list(2, 0)), float32(0)
	if c.has(3) {
		overlap = only(c.in[3].floats())
	}
	var selected []int64
	for row := 0; row*n < len(scores); row++ {
		scores, boxes, order := scores[row*n:][:n], boxes[row/classes*n:][:n], count(n)
		if c.has(4) {
			least := only(c.in[4].floats())
			order = slices.DeleteFunc(order, func(i int) bool { return scores[i] <= least })
		}
		slices.SortStableFunc(order, func(i, j int) int { return cmp.Compare(scores[j], scores[i]) })
		var kept []box
		for _, i := range order {
			if len(kept) < most && !slices.ContainsFunc(kept, func(b box) bool { return b.overlap(boxes[i]) > overlap }) {
				kept, selected = append(kept, boxes[i]), append(selected, int64(row/classes), int64(row%classes), int64(i))
			}
		}
	}
	c.give(hostValue(proto.Int64, selected, len(selected)/3, 3))
}
