package ops

import (
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/sampling"
)

func (b builder) sample() {
	logits, settings, out := b.floats(b.In[0]), b.floats(b.In[1]), b.ints(b.Out[0])
	vocabulary := b.In[0].Shape[1]
	// A sampler is large, so no more are made than can be busy at once.
	samplers := make(chan *sampling.Sampler, min(b.Workers, b.In[0].Shape[0]))
	for len(samplers) < cap(samplers) && b.Memory != nil {
		samplers <- sampling.New(vocabulary)
	}
	b.eachRow(b.In[0].Rows, vocabulary, func(_, r int) {
		row, s := rowOf(logits, r, vocabulary), sampling.Settings(rowOf(settings, r, op.SampleSettings))
		if !(s[op.SampleTemperature] > 0) {
			if best := argMax(b.k, row); -inf < row[best] && row[best] < inf && b.k.Min(row) >= sampling.Least(s) {
				out[r] = int32(best)
				return
			}
		}
		sampler := <-samplers
		out[r] = sampler.Sample(row, s)
		samplers <- sampler
	})
}
