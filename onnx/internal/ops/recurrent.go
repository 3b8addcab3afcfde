package ops

import (
	"slices"
	"strings"

	"github.com/heddle/heddle/graph"
)

const recurrentAttributes = "direction=forward|reverse|bidirectional hidden_size layout "

var recurrentOps = table{
	"LSTM": {"X W R B #sequence_lens initial_h initial_c !P -> Y Y_h Y_c; input_forget=0 activations " + recurrentAttributes, func(c *call) {
		c.recur(c.x(1), c.x(2), []int{0, 2, 3, 1}, lstm)
	}},
	"com.microsoft.DynamicQuantizeLSTM": {"X W R B #sequence_lens initial_h initial_c !P W_scale W_zero_point R_scale R_zero_point -> Y Y_h Y_c; input_forget=0 activations " + recurrentAttributes, func(c *call) {
		widen := func(codes, scale int) graph.Value {
			each := func(i int) graph.Value { return c.real(i).Reshape(c.shape(codes)[0], -1, 1) }
			return c.real(codes).Transpose().Sub(each(scale + 1)).Mul(each(scale))
		}
		c.recur(widen(1, 8), widen(2, 10), []int{0, 2, 3, 1}, lstm)
	}},
	"GRU": {"X W R B #sequence_lens initial_h -> Y Y_h; linear_before_reset activations " + recurrentAttributes, func(c *call) {
		c.recur(c.x(1), c.x(2), []int{1, 0, 2}, c.gru)
	}},
	"RNN": {"X W R B #sequence_lens initial_h -> Y Y_h; activations " + recurrentAttributes, func(c *call) {
		c.recur(c.x(1), c.x(2), []int{0}, func(x graph.Value, w graph.RNNWeights, o *graph.RNNOptions) []graph.Value {
			return unroll(x.Linear(w.Input).Add(w.InputBias.Add(w.HiddenBias)), o, func(x, h graph.Value) graph.Value {
				return x.Add(h.Linear(w.Hidden)).Tanh()
			})
		})
	}},
}

// usualActivations takes those of one direction.
func usualActivations(usual ...string) restriction {
	return restriction{"other activations than the default", func(n *Node) bool {
		given := n.attribute("activations").Strings
		return !slices.EqualFunc(given, slices.Repeat(usual, len(given)/len(usual)), strings.EqualFold)
	}}
}

// A layer runs over x [time, batch, in], and returns every step's output and then its last states.
type layer func(x graph.Value, w graph.RNNWeights, o *graph.RNNOptions) []graph.Value

func lstm(x graph.Value, w graph.RNNWeights, o *graph.RNNOptions) []graph.Value {
	y, hidden, cell := x.LSTM(w, o)
	return []graph.Value{y, hidden, cell}
}

func (c *call) gru(x graph.Value, w graph.RNNWeights, o *graph.RNNOptions) []graph.Value {
	if c.flag("linear_before_reset") {
		y, hidden := x.GRU(w, o)
		return []graph.Value{y, hidden}
	}
	n := w.Hidden.Size(1)
	toGates, toNew := w.Hidden.Slice(0, 0, 2*n), w.Hidden.Slice(0, 2*n, 3*n)
	return unroll(x.Linear(w.Input).Add(w.InputBias.Add(w.HiddenBias)), o, func(x, h graph.Value) graph.Value {
		gates := x.Slice(1, 0, 2*n).Add(h.Linear(toGates)).Sigmoid().Split(1, n, n)
		fresh := x.Slice(1, 2*n, 3*n).Add(gates[0].Mul(h).Linear(toNew)).Tanh()
		return fresh.Add(gates[1].Mul(h.Sub(fresh)))
	})
}

// maxUnrolled bounds the layers that a graph has no op for.
const maxUnrolled = 1 << 14

func unroll(inputs graph.Value, o *graph.RNNOptions, step func(x, h graph.Value) graph.Value) []graph.Value {
	need(inputs.Size(0) <= maxUnrolled, "%d steps are more than %d", inputs.Size(0), maxUnrolled)
	h, outputs := o.Hidden, make([]graph.Value, inputs.Size(0))
	for t := range outputs {
		if o.Reverse {
			t = len(outputs) - 1 - t
		}
		h = step(entry(inputs, 0, t), h)
		outputs[t] = h
	}
	return []graph.Value{stack(0, outputs), h}
}

// entry returns the part at an index along an axis, without that axis.
func entry(x graph.Value, axis, index int) graph.Value {
	return x.Slice(axis, index, index+1).Squeeze(axis)
}

func stack(axis int, entries []graph.Value) graph.Value {
	parts := make([]graph.Value, len(entries))
	for i, x := range entries {
		parts[i] = x.Unsqueeze(axis)
	}
	return concat(axis, parts)
}

func concat(axis int, parts []graph.Value) graph.Value {
	if len(parts) == 1 {
		return parts[0]
	}
	return parts[0].Concat(axis, parts[1:]...)
}

// recur runs a layer in each direction. gates lists ONNX's in the order that a graph has them.
func (c *call) recur(input, hidden graph.Value, gates []int, run layer) {
	directions, n := input.Size(0), hidden.Size(2)
	need(directions == 1+int(truth(c.text("direction", "") == "bidirectional")), "there are weights for %d directions", directions)
	timeFirst := func(x graph.Value) graph.Value {
		if c.flag("layout") {
			return x.Transpose(1, 0, 2)
		}
		return x
	}
	x, bias := timeFirst(c.x(0)), c.optional(3)
	if !c.has(3) {
		bias = c.scalar(0).Expand(directions, 2*len(gates)*n)
	}

	var results [3][]graph.Value // for each output, for each direction
	for d := range directions {
		reorder := func(w graph.Value, first int) graph.Value {
			var parts []graph.Value
			for _, gate := range gates {
				parts = append(parts, entry(w, 0, d).Slice(0, (first+gate)*n, (first+gate+1)*n))
			}
			return concat(0, parts)
		}
		state := func(i int) graph.Value {
			if c.has(i) {
				return entry(timeFirst(c.x(i)), 0, d)
			}
			return c.scalar(0).Expand(x.Size(1), n)
		}
		w := graph.RNNWeights{Input: reorder(input, 0), Hidden: reorder(hidden, 0), InputBias: reorder(bias, 0), HiddenBias: reorder(bias, len(gates))}
		o := graph.RNNOptions{Reverse: d == 1 || c.text("direction", "") == "reverse", Hidden: state(5)}
		if len(gates) == 4 {
			o.Cell = state(6)
		}
		for i, y := range c.runRagged(run, x, w, o) {
			results[i] = append(results[i], y)
		}
	}
	if y := stack(1, results[0]); c.flag("layout") {
		c.emit(y.Transpose(2, 0, 1, 3))
	} else {
		c.emit(y)
	}
	for _, states := range results[1:] {
		if states != nil {
			c.emit(timeFirst(stack(0, states)))
		}
	}
}

// runRagged runs each sequence alone if sequence_lens cuts any short.
func (c *call) runRagged(run layer, x graph.Value, w graph.RNNWeights, o graph.RNNOptions) []graph.Value {
	steps := x.Size(0)
	lengths := c.list(4, steps)
	if slices.Min(lengths) == steps {
		return run(x, w, &o)
	}
	need(len(lengths) == x.Size(1) && slices.Min(lengths) > 0, "the sequence_lens %v must be positive, and one for each sequence", lengths)
	var parts [3][]graph.Value
	for b, length := range lengths {
		own := graph.RNNOptions{Reverse: o.Reverse, Hidden: o.Hidden.Slice(0, b, b+1)}
		if o.Cell != (graph.Value{}) {
			own.Cell = o.Cell.Slice(0, b, b+1)
		}
		results := run(x.Slice(1, b, b+1).Slice(0, 0, length), w, &own)
		results[0] = results[0].Pad(0, 0, steps-length, 0)
		for i, y := range results {
			parts[i] = append(parts[i], y)
		}
	}
	var joined []graph.Value
	for _, each := range parts {
		if each != nil {
			joined = append(joined, concat(-2, each))
		}
	}
	return joined
}
