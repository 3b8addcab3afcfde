package ops

import (
	"slices"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

const reductions = "reduction=none|add|mul|min|max"

var indexOps = table{
	"Gather": {"data indices -> output; axis", gather},
	"GatherElements": {"data indices -> output; axis", func(c *call) {
		axis := c.axis(0)
		c.emit(c.x(0).GatherElements(axis, c.fromStart(c.x(1), c.shape(0)[axis])))
	}},
	"GatherND": {"data indices -> output; batch_dims", func(c *call) {
		batch := c.int("batch_dims", 0)
		c.emit(c.x(0).GatherND(c.coordinates(batch), batch))
	}},
	"Scatter":         {"data indices updates -> output; axis", scatterElements},
	"ScatterElements": {"data indices updates -> output; axis " + reductions, scatterElements},
	"ScatterND": {"data indices updates -> output; " + reductions, func(c *call) {
		if c.value(2).IsEmpty() {
			c.give(c.value(0))
		} else {
			c.emit(c.x(0).ScatterND(c.coordinates(0), c.x(2), c.scatterMode()))
		}
	}},
	"ReverseSequence": {"input sequence_lens -> Y; batch_axis time_axis", func(c *call) {
		rank := c.value(0).rank()
		time, batch := axisOf(c.int("time_axis", 0), rank), axisOf(c.int("batch_axis", 1), rank)
		steps, lengths := along(c.Graph.Range(c.shape(0)[time]), time, rank), along(c.x(1), batch, rank)
		from := steps.Less(lengths).Where(lengths.Sub(steps).Sub(c.integer(1)), steps)
		c.emit(c.x(0).GatherElements(time, from.Expand(c.shape(0)...)))
	}},
}

// fromStart turns indices that count from the end of an axis into a graph's.
func (c *call) fromStart(indices graph.Value, size int) graph.Value {
	return indices.Less(c.integer(0)).Where(indices.Add(c.integer(size)), indices)
}

// coordinates is like fromStart for the second input's tuples, which index the first from an axis on.
func (c *call) coordinates(axis int) graph.Value {
	indices, n := c.x(1), c.shape(1).RowLength()
	sizes := graph.Const(c.Graph, convert[int32](c.shape(0)[axis:][:n]), n)
	return indices.Less(c.integer(0)).Where(indices.Add(sizes), indices)
}

func gather(c *call) {
	data, indices, axis := c.value(0), c.value(1), c.axis(0)
	shape, size := slices.Concat(data.Shape[:axis], indices.Shape, data.Shape[axis+1:]), data.Shape[axis]
	switch {
	case indices.IsEmpty():
		c.give(empty(data.Type, shape))
	case allSmall(data, indices):
		c.give(data.take(axis, indices.ints()).reshaped(shape...))
	case indices.IsSmall() && indices.Shape.Elements() == 1:
		i := only(indices.ints())
		need(-size <= i && i < size, "the index %d is out of range for a size of %d", i, size)
		c.emit(c.of(c.slice(data, axis, (i+size)%size, 1, 1)).Reshape(shape...))
	default:
		c.emit(c.pick(data, axis, c.fromStart(c.x(1), size)))
	}
}

// pick keeps a quantized table of embeddings narrow.
func (c *call) pick(data *Value, axis int, indices graph.Value) graph.Value {
	if in := data.inputsOf("DequantizeLinear"); in != nil && in[1].Shape.Elements() == 1 && data.Source != nil {
		d := &call{Builder: c.Builder, Node: data.from.Node, in: in}
		return c.pick(in[0], axis, indices).Cast(tensor.F32).Sub(d.parameter(2, 0, 0)).Mul(d.parameter(1, 0, 0))
	}
	if axis == 0 && data.rank() == 2 && data.Source != nil && !data.IsSmall() && data.Source.Type().BlockBytes() == 1 {
		low, high, _ := integerRange(data.Type)
		middle := c.scalar(float64(low+high+1) / 2)
		if m := c.narrow([]*Value{data}, func() quantized { return quantized{data, data.Shape[1], c.scalar(1), middle} }); m != nil {
			return c.Graph.Weight(m.blocks).Gather(0, indices).Add(middle).Cast(tensor.I32)
		}
	}
	return c.of(data).Gather(axis, indices)
}

func (c *call) scatterMode() graph.ScatterMode {
	return map[string]graph.ScatterMode{
		"none": graph.Replace, "add": graph.ScatterAdd, "mul": graph.ScatterMul, "min": graph.ScatterMin, "max": graph.ScatterMax,
	}[c.text("reduction", "none")]
}

func scatterElements(c *call) {
	if axis := c.axis(0); c.value(2).IsEmpty() {
		c.give(c.value(0))
	} else {
		c.emit(c.x(0).ScatterElements(axis, c.fromStart(c.x(1), c.shape(0)[axis]), c.x(2), c.scatterMode()))
	}
}
