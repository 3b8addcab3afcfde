package ops

import (
	"runtime"

	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/view"
)

// rnn gives a worker a few sequences from their first step to their last. A step is
// too short to share, and the weights then stay in that worker's cache.
func (b builder) rnn(o op.RNN) {
	batch, size, width := b.Out[0].Shape[1], b.Out[0].Shape[2], b.In[1].Shape[1]
	inputs, weights, bias, y := b.floats(b.In[0]), b.floats(b.In[1]), b.floats(b.In[2]), b.floats(b.Out[0])
	stride := vec.RoundUp(width, b.k.PanelWidth)
	panels := b.scratch(size * stride)
	packing := b
	packing.name += " packing"
	packing.eachRow(func([]int) int { return stride / b.k.PanelWidth }, size*b.k.PanelWidth, func(_, panel int) {
		c := part(panel, width, b.k.PanelWidth)
		pack(b.k, panels[c.lo*size:], size, matrix(weights, width).From(0, c.lo), size, c.len())
	})

	var first, states [2][]float32 // hidden and cell
	for i, v := range b.In[3:] {
		first[i], states[i] = b.floats(v), b.floats(b.Out[1+i])
	}
	together, steps := min(step.Ceil(batch, b.Workers), b.k.TileRows), 0
	products, runs := b.workerScratch(together*stride), step.WorkerScratch[vec.Run](b.Builder, 1)
	b.Add(step.Step{
		Name: b.name,
		Begin: func(counts []int) step.Work {
			steps = b.Out[0].Size(0, counts)
			return step.Work{
				Items: step.Ceil(batch, together), Bytes: 4 * int64(size*width+steps*batch*(width+size)),
				Operations: 2 * int64(steps*batch) * int64(size*width),
			}
		},
		Task: func(worker, item int) {
			own := part(item, batch, together)
			for i := range b.In[3:] {
				copy(states[i][own.lo*size:own.hi*size], first[i][own.lo*size:])
			}
			p := vec.Product{
				C: matrix(products[worker], stride), A: matrix(states[0], size).From(own.lo, 0), B: vec.Panels{Data: view.Bytes(panels), Stride: size},
				Rows: own.len(), Panels: stride / b.k.PanelWidth, Runs: runs[worker],
			}
			for i := range steps {
				t := i
				if o.Reverse {
					t = steps - 1 - i
				}
				b.k.MultiplyDeep(&p, size)
				for s := own.lo; s < own.hi; s++ {
					h, x, hidden := p.C.Row(s-own.lo, width), rowOf(inputs, t*batch+s, width), rowOf(states[0], s, size)
					if b.k.Binary(op.Add, h, h, bias); o.Cell == op.LSTM {
						lstmStep(b.k, hidden, rowOf(states[1], s, size), x, h)
					} else {
						gruStep(b.k, hidden, x, h)
					}
					copy(rowOf(y, t*batch+s, size), hidden)
				}
				if (i+1)%step.Ceil(yieldWork/8, together*size*width) == 0 {
					runtime.Gosched()
				}
			}
		},
	})
}

// lstmStep takes the input's part x and the hidden state's part h in the gates, and uses h up.
func lstmStep(k *vec.Kernels, hidden, cell, x, h []float32) {
	n := len(hidden)
	input, forget, candidate, output := rowOf(h, 0, n), rowOf(h, 1, n), rowOf(h, 2, n), rowOf(h, 3, n)
	k.Binary(op.Add, h, h, x)
	k.Unary(op.Sigmoid, h[:2*n], h)
	k.Unary(op.Tanh, candidate, candidate)
	k.Unary(op.Sigmoid, output, output)
	k.Binary(op.Mul, input, input, candidate)
	k.MulAdd(cell, cell, forget, input)
	k.Unary(op.Tanh, hidden, cell)
	k.Binary(op.Mul, hidden, hidden, output)
}

func gruStep(k *vec.Kernels, hidden, x, h []float32) {
	n := len(hidden)
	reset, update, next := rowOf(h, 0, n), rowOf(h, 1, n), rowOf(h, 2, n)
	k.Binary(op.Add, h[:2*n], h, x)
	k.Unary(op.Sigmoid, h[:2*n], h)
	k.MulAdd(next, next, reset, x[2*n:])
	k.Unary(op.Tanh, next, next)
	k.Binary(op.Sub, hidden, hidden, next)
	k.MulAdd(hidden, hidden, update, next)
}
