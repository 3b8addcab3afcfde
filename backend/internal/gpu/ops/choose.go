package ops

import (
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
)

func (l lowering) topK(o op.TopK) {
	const rankingBytes = 8
	rows := l.rows(l.In[0])
	p := topKParams{l.in(0), l.Scratch(rows.bound * o.K * rankingBytes), l.out(0), l.out(1), rows.Count, uint32(l.In[0].Shape.RowLength()), uint32(o.K)}
	l.launchMain(looping(l, "topk", "choose_top", rows.bound, maxThreads, p))
	l.Launch(spreading(l, "topk", "order_top", rows.bound*o.K, p))
}

func (l lowering) sample() {
	const (
		summaryBytes = 16
		laneLoads    = 4 // LOADS in sample.cu
	)
	rows, vocabulary, target := l.rows(l.In[0]), l.In[0].Shape.RowLength(), l.Target()
	length := max(launch.Blocks(vocabulary, maxThreads*target.Wave), laneLoads) * target.Wave
	segments := launch.Blocks(vocabulary, length)
	// A multiprocessor holds one block, and a second round of them would cost more than longer loops do.
	blocks := max(min(launch.Blocks(segments, maxThreads/target.Wave), target.Multiprocessors/max(rows.bound, 1)), 1)
	l.launchMain(launch.Launch{
		Module: "ops/sample", Kernel: "sample", Grid: launch.Grid{rows.bound, blocks}, Threads: maxThreads,
		Params: sampleParams{
			l.in(0), l.in(1), l.out(0), l.Scratch(rows.bound * maxThreads * summaryBytes), l.Counters(rows.bound),
			rows.Count, uint32(vocabulary), uint32(length), uint32(segments),
		},
	})
}
