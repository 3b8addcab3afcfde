package op

import (
	"math"
	"slices"

	"github.com/heddle/heddle/tensor"
)

// RNN runs a recurrent layer over a sequence, as PyTorch defines it. Its operands are
// the input's part in the gates [time, batch, gates·size], the hidden state's weights
// [size, gates·size] and bias [gates·size], the first hidden state [batch, size] and,
// for an LSTM, the first cell state. It gives each step's hidden state
// [time, batch, size], and then the last states. The time axis may vary.
type RNN struct {
	Cell    Cell
	Reverse bool // from the last step to the first
}

// Cell is the kind of an [RNN].
type Cell uint8

// The cells, with the order of their gates.
const (
	LSTM Cell = iota // input, forget, cell, output
	GRU              // reset, update, new
)

// Gates returns the number of gates.
func (c Cell) Gates() int { return [...]int{LSTM: 4, GRU: 3}[c] }

func (o RNN) String() string { return [...]string{LSTM: "LSTM", GRU: "GRU"}[o.Cell] }

func (o RNN) infer(in []*Value) []*Value {
	gates := in[0]
	needRank(3, gates)
	needRank(2, in[1])
	batch, size := gates.Shape[1], in[1].Shape[0]
	needShape(in[1], tensor.F32, nil, size, o.Cell.Gates()*size)
	needShape(gates, tensor.F32, gates.Dim, gates.Shape[0], batch, o.Cell.Gates()*size)
	needShape(in[2], tensor.F32, nil, o.Cell.Gates()*size)
	out := result(tensor.F32, gates.Dim, gates.Shape[0], batch, size)
	for _, state := range in[3:] {
		needShape(state, tensor.F32, nil, batch, size)
		out = append(out, like(state)...)
	}
	return out
}

func (o RNN) eval(in, out []Array) {
	steps, batch, size := out[0].Shape[0], out[0].Shape[1], out[0].Shape[2]
	for i, state := range in[3:] {
		copy(out[1+i].Data, state.Data)
	}
	for i := range steps * batch {
		t, b := i/batch, i%batch
		if o.Reverse {
			t = steps - 1 - t
		}
		x, hidden, h := in[0].row(t*batch+b), out[1].row(b), slices.Clone(in[2].Data)
		for j := range hidden {
			for k, w := range in[1].row(j) {
				h[k] += hidden[j] * w
			}
		}
		for j := range hidden {
			gate := func(g int) float64 { return x[g*size+j] + h[g*size+j] }
			if o.Cell == LSTM {
				cell := out[2].row(b)
				cell[j] = sigmoid(gate(1))*cell[j] + sigmoid(gate(0))*math.Tanh(gate(2))
				hidden[j] = sigmoid(gate(3)) * math.Tanh(cell[j])
			} else {
				next := math.Tanh(x[2*size+j] + sigmoid(gate(0))*h[2*size+j])
				hidden[j] = next + sigmoid(gate(1))*(hidden[j]-next)
			}
		}
		copy(out[0].row(t*batch+b), hidden)
	}
}
