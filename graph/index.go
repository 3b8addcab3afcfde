package graph

import (
	"fmt"
	"slices"

	"github.com/heddle/heddle/internal/op"
)

// Gather picks entries along an axis, as NumPy's take does: the axes of the I32
// indices replace that axis. Along axis 0 of a weight, it looks up embeddings.
// Here and in the other gathers and scatters, an index that is negative or too
// large fails the run with [backend.ErrIndex].
func (x Value) Gather(axis int, indices Value) Value {
	return x.apply(op.Gather{Axis: x.axis(axis)}, indices)
}

// Scatter returns x with the entries at a vector of I32 indices along an axis
// replaced, as PyTorch's index_copy does. Of two equal indices the later wins.
func (x Value) Scatter(axis int, indices, entries Value) Value {
	return x.apply(op.Scatter{Axis: x.axis(axis)}, indices, entries)
}

// GatherElements picks an element along an axis for each index, as PyTorch's gather
// does. The other axes of the indices are no longer than those of x.
func (x Value) GatherElements(axis int, indices Value) Value {
	if other := x.longerAxis(axis, indices); other >= 0 {
		return x.Slice(other, 0, indices.Size(other)).GatherElements(axis, indices)
	}
	return x.apply(op.GatherElements{Axis: x.axis(axis)}, indices)
}

// longerAxis returns another axis on which x is longer than the indices, or -1.
func (x Value) longerAxis(axis int, indices Value) int {
	for other, size := range x.Shape() {
		if other != x.axis(axis) && indices.rank() == x.rank() && indices.Size(other) < size {
			return other
		}
	}
	return -1
}

// A ScatterMode says what an update does to the element that it lands on.
type ScatterMode uint8

// The modes of a scatter.
const (
	Replace ScatterMode = iota // of two equal indices the later wins
	ScatterAdd
	ScatterMul
	ScatterMin
	ScatterMax
)

// ScatterElements is the inverse of [Value.GatherElements], with an update for each index.
func (x Value) ScatterElements(axis int, indices, updates Value, how ScatterMode) Value {
	functions := []op.Func{Replace: op.Identity, ScatterAdd: op.Add, ScatterMul: op.Mul, ScatterMin: op.Min, ScatterMax: op.Max}
	if int(how) >= len(functions) {
		return x.g.fail(fmt.Errorf("there is no ScatterMode %d", how))
	}
	if other := x.longerAxis(axis, indices); other >= 0 {
		parts := x.Split(other, indices.Size(other), x.Size(other)-indices.Size(other))
		return parts[0].ScatterElements(axis, indices, updates, how).Concat(other, parts[1])
	}
	return x.apply(op.ScatterElements{Axis: x.axis(axis), Func: functions[how]}, indices, updates)
}

// GatherND picks an entry for each row of the indices [..., k], which holds its place
// on k axes of x. The first batchAxes axes of both come before those, and are not indexed.
func (x Value) GatherND(indices Value, batchAxes int) Value {
	k := indices.Size(-1)
	if batchAxes < 0 || batchAxes >= indices.rank() || batchAxes+k > x.rank() {
		return x.g.fail(fmt.Errorf("GatherND(%v, %v): after %d batch axes, a row of indices must name an entry", x, indices, batchAxes))
	}
	batch, indexed, entry := x.Shape()[:batchAxes], x.Shape()[batchAxes:][:k], x.Shape()[batchAxes+k:]
	places := indices.flatIndices(indexed)
	if batchAxes == 0 {
		return x.Reshape(append([]int{-1}, entry...)...).Gather(0, places)
	}
	table := x.Reshape(slices.Concat(batch, []int{-1, entry.Elements()})...)
	each := places.Reshape(slices.Concat(indices.Shape()[:batchAxes], []int{-1, 1})...).Expand(entry.Elements())
	return table.GatherElements(batchAxes, each).Reshape(slices.Concat(places.Shape(), entry)...)
}

// ScatterND is the inverse of [Value.GatherND] with no batch axes.
func (x Value) ScatterND(indices, updates Value, how ScatterMode) Value {
	k := indices.Size(-1)
	if k == 0 || k > x.rank() || !slices.Equal(updates.Shape(), slices.Concat(indices.Shape()[:indices.rank()-1], x.Shape()[k:])) {
		return x.g.fail(fmt.Errorf("ScatterND(%v, %v, %v): each row of indices must name an entry, and have an update of its shape", x, indices, updates))
	}
	width := x.Shape()[k:].Elements()
	table, places, rows := x.Reshape(-1, width), indices.flatIndices(x.Shape()[:k]).Reshape(-1), updates.Reshape(-1, width)
	if how == Replace {
		return table.Scatter(0, places, rows).Reshape(x.Shape()...)
	}
	return table.ScatterElements(0, places.Unsqueeze(1).Expand(width), rows, how).Reshape(x.Shape()...)
}

// flatIndices turns each row of x, a place on axes of the given sizes, into its row-major index.
func (x Value) flatIndices(sizes []int) Value {
	if len(sizes) == 1 {
		return x.Squeeze(-1)
	}
	var flat Value
	for axis, size := range sizes {
		// Looking an index up checks it against its own axis.
		index := x.g.Range(size).Gather(0, x.Slice(-1, axis, axis+1).Squeeze(-1))
		if axis > 0 {
			index = index.Add(flat.Mul(index.number(size)))
		}
		flat = index
	}
	return flat
}
