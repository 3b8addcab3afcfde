package ops

import (
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
)

func (l lowering) rnn(o op.RNN) {
	const leastPart = 8 // elements of the hidden state, whose weights a thread loads at once
	batch, size, width := l.In[0].Shape[1], l.In[1].Shape[0], l.In[1].Shape[1]
	fours := launch.Blocks(width, vectorWords)
	parts, steps := max(min(maxThreads/fours, size/leastPart), 1), l.axis(l.In[0], 0)
	for i, first := range l.In[3:] {
		l.copyValue(first, l.Out[1+i])
	}
	p := rnnParams{
		l.in(0), l.in(1), l.in(2), l.out(0), l.out(1), 0, l.Scratch(batch * parts * width * wordBytes), steps.Count,
		uint32(batch), uint32(size), uint32(width), uint32(parts), launch.Flag(o.Reverse),
	}
	if o.Cell == op.LSTM {
		p.Cell = l.out(2)
	}
	k := looping(l, "rnn", "rnn", batch, l.threadsFor(parts*fours), p)
	k.Operations = 2 * int64(steps.bound*batch) * int64(size*width)
	l.launchMain(k)
}
