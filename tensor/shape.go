package tensor

// Shape gives the size of each axis, outermost first. A scalar has no axes.
type Shape []int

// Elements returns the product of the sizes.
func (s Shape) Elements() int {
	n := 1
	for _, size := range s {
		n *= size
	}
	return n
}

// RowLength returns the size of the last axis, or 1 for a scalar.
func (s Shape) RowLength() int {
	if len(s) == 0 {
		return 1
	}
	return s[len(s)-1]
}
