package op

import "slices"

// A Split is a way to divide a node among devices. Each takes the same fraction
// of one axis of some operands, and gives that fraction of an axis of each
// result, or a term of it.
type Split struct {
	In  []int // for each operand, the axis that is cut, or Whole
	Out int   // the axis of the results that is cut, or Summed

	// Units is the number of equal parts of those axes that must stay intact,
	// such as quantization blocks or groups of heads.
	Units int
}

// A Sectioned split is one in which axes consist of equal sections, and a device takes the
// same fraction of each section. Units is then of one section.
type Sectioned struct {
	Split
	Sections []int // for each operand, and last for the results; nil if no axis has any
}

const (
	// Whole marks an operand that every device needs all of.
	Whole = -1
	// Summed marks a result that is the sum of the devices'.
	Summed = -2
)

// splittable is implemented by the ops that have a sharding rule. Those with
// weights list first the split that divides only their weights.
type splittable interface{ splits(n *Node) []Split }

// sectionable is implemented by those that have a rule with sections.
type sectionable interface{ sectionedSplits(n *Node) []Sectioned }

// Splits returns the ways to divide a node, those with sections last. None cuts a varying axis.
func Splits(n *Node) (splits []Sectioned) {
	if o, ok := n.Op.(splittable); ok {
		for _, s := range o.splits(n) {
			splits = append(splits, Sectioned{Split: s})
		}
	}
	if o, ok := n.Op.(sectionable); ok {
		splits = append(splits, o.sectionedSplits(n)...)
	}
	return slices.DeleteFunc(splits, func(s Sectioned) bool { return s.Out == 0 && n.Out[0].Dim != nil })
}

// cutting returns Split.In for a node whose leading operands are cut as given.
func cutting(n *Node, axes ...int) []int {
	return append(axes, slices.Repeat([]int{Whole}, len(n.In)-len(axes))...)
}

// across is the rule of an op that works along one axis and is indifferent to
// the others, which its first few operands share with the result.
func across(n *Node, busy, operands int) (splits []Split) {
	for axis, size := range n.Out[0].Shape {
		if axis != busy {
			splits = append(splits, Split{cutting(n, slices.Repeat([]int{axis}, operands)...), axis, size})
		}
	}
	return splits
}

// acrossRows is like across for an op that works along the last axis.
func acrossRows(n *Node) []Split { return across(n, len(n.In[0].Shape)-1, 1) }

// CommonUnits returns the units of an axis that must satisfy two splits at once.
func CommonUnits(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// AllReduce gives every device of a team the sum of their F32 operands, added in
// the team's order so that all get the same bits. A device with no operand adds
// nothing. It has no reference of its own, since one program holds only one term.
type AllReduce struct{}
