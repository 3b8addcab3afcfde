package ops

import (
	"math"

	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
)

func (l lowering) topK(o op.TopK) {
	const (
		countedLength = 16   // up to which comparing all pairs is the least work
		waveSlots     = 128  // the most that a wave keeps
		loneWave      = 1024 // elements that one wave reads in the time that a block would take
		mostByWave    = 32 << 10
	)
	rows, length, target := l.rows(l.In[0]), l.In[0].Shape.RowLength(), l.Target()
	p := topKParams{X: l.in(0), Values: l.out(0), Indices: l.out(1), Rows: rows.Count, Length: NewDivisor(length), K: NewDivisor(o.K)}
	switch {
	case length <= max(countedLength, min(4*o.K, blockThreads)):
		l.launchMain(spreading(l, "topk", "top_by_counting", rows.bound*length, p))
	case o.K <= waveSlots && length <= min(loneWave*launch.Blocks(rows.bound, target.Multiprocessors), mostByWave):
		kernel := "top_by_wave_128"
		if o.K <= target.Wave*3/4 { // beyond that, the lanes' maxima give too low a floor
			kernel = "top_by_wave_32"
		}
		l.launchMain(byWaves(l, "topk", kernel, rows.bound, p))
	default:
		l.selectTop(p, rows.bound, length, o.K)
	}
}

func (l lowering) selectTop(p topKParams, rows, length, k int) {
	const (
		rankingBytes  = 8
		leastGrouped  = 16 << 10 // elements of a row, below which one block reads it sooner
		leastFraction = 4        // of a row that its groups must spare the block
	)
	p.Chosen, p.Spare = l.Scratch(rows*k*rankingBytes), l.Scratch(rows*k*rankingBytes)
	// A block reads all the maxima and k groups, which is least if those are equally many.
	group := max(ceilPowerOfTwo(int(math.Sqrt(float64(length/k)))), l.Target().Wave)
	if length >= leastGrouped && k*group*leastFraction <= length {
		groups := launch.Blocks(length, group)
		p.Maxima, p.Groups, p.GroupBits = l.Scratch(rows*groups*wordBytes), NewDivisor(groups), log2(group)
		l.launchMain(byWaves(l, "topk", "find_group_maxima", rows*groups, p))
	}
	l.Launch(looping(l, "topk", "select_top", rows, maxThreads, p))
	for run := 0; run < k; run = max(2*run, firstRun) {
		p.Run = uint32(run)
		l.Launch(spreading(l, "topk", "order_top", rows*k, p))
		p.Chosen, p.Spare = p.Spare, p.Chosen
	}
}

func (l lowering) sample() {
	const summaryBytes = 16
	rows, vocabulary, target := l.rows(l.In[0]), l.In[0].Shape.RowLength(), l.Target()
	length := max(launch.Blocks(vocabulary, maxThreads*target.Wave), sampleLoads) * target.Wave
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

func (l lowering) adjust() {
	rows, vocabulary := l.rows(l.Out[0]), l.In[0].Shape.RowLength()
	l.Launch(launch.Launch{
		Module: "ops/adjust", Kernel: "adjust", Grid: launch.Grid{rows.bound, launch.Blocks(vocabulary, spanLoads*blockThreads)}, Threads: blockThreads,
		Bytes: 2 * wordBytes * int64(rows.bound) * int64(vocabulary),
		Params: adjustParams{
			l.in(0), l.in(1), l.in(2), l.in(3), l.in(4), l.in(5), l.out(0),
			rows.Count, l.rows(l.In[0]).Count, l.elements(l.In[2]).Count, l.rows(l.In[5]).Count, l.indexFault(), uint32(vocabulary),
		},
	})
}
