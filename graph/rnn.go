package graph

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/heddle/heddle/internal/op"
)

// RNNWeights are those of one layer in one direction, as PyTorch stores them. An LSTM
// has four gates (input, forget, cell, output), and a GRU three (reset, update, new).
type RNNWeights struct {
	Input                 Value // [gates·size, in]
	Hidden                Value // [gates·size, size]
	InputBias, HiddenBias Value // [gates·size], optional
}

// RNNOptions holds the variants of a recurrent layer. Nil options are the zero value.
type RNNOptions struct {
	// Reverse goes from the last step to the first. The results keep the input's order.
	Reverse bool

	// Hidden and, for an LSTM, Cell are the first states [batch, size]. They default to zeros.
	Hidden, Cell Value
}

// LSTM runs a long short-term memory over x [time, batch, in], whose time may vary.
// It gives each step's hidden state [time, batch, size], and the last states.
func (x Value) LSTM(weights RNNWeights, options *RNNOptions) (y, hidden, cell Value) {
	results := x.recur(op.LSTM, weights, cmp.Or(options, &RNNOptions{}))
	return results[0], results[1], results[2]
}

// GRU is like [Value.LSTM], for a gated recurrent unit. As in PyTorch, the reset gate
// applies after the hidden state's product.
func (x Value) GRU(weights RNNWeights, options *RNNOptions) (y, hidden Value) {
	results := x.recur(op.GRU, weights, cmp.Or(options, &RNNOptions{}))
	return results[0], results[1]
}

func (x Value) recur(cell op.Cell, w RNNWeights, o *RNNOptions) []Value {
	width, size := w.Hidden.Size(0), w.Hidden.Size(1)
	switch {
	case x.rank() != 3 || w.Hidden.rank() != 2 || width != cell.Gates()*size:
		x.g.fail(fmt.Errorf("%v must be [time, batch, in], and the hidden weights %v [%d·size, size]", x, w.Hidden, cell.Gates()))
	case cell == op.GRU && o.Cell != Value{}:
		x.g.fail(errors.New("a GRU has no cell state"))
	}
	gates := x.Linear(w.Input)
	if w.InputBias != (Value{}) {
		gates = gates.Add(w.InputBias)
	}
	operands := []Value{gates, w.Hidden.Transpose(), x.g.orFilled(w.HiddenBias, 0, width), x.g.orFilled(o.Hidden, 0, x.Size(1), size)}
	if cell == op.LSTM {
		operands = append(operands, x.g.orFilled(o.Cell, 0, x.Size(1), size))
	}
	return x.g.apply(op.RNN{Cell: cell, Reverse: o.Reverse}, operands)
}
