package ops

import (
	"math"
	"strconv"

	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
)

// The sizes of state that scan.cu has kernels for.
const usualStateSize, maxStateSize = 128, 256

func scannable(s op.ScanSizes) bool {
	return s.StateSize <= maxStateSize && s.StateSize%vectorWords == 0
}

func (l lowering) selectiveScan(s op.ScanSizes) {
	state, tokens := l.In[op.ScanState], l.axis(l.In[op.ScanX], 0).bound
	p := selectiveScanParams{
		l.slots(state), l.in(op.ScanX), l.in(op.ScanGates), l.in(op.ScanBC), l.in(op.ScanSteps), l.in(op.ScanA), l.in(op.ScanD), l.out(0),
		l.stretches(state, l.In[op.ScanD+1], l.In[op.ScanD+2]),
		int32(s.Heads), int32(s.Groups), int32(s.StateSize), int32(s.HeadSize), launch.Flag(untouched(state)),
	}
	size := launch.RoundUp(s.StateSize, usualStateSize)
	blocks := s.Heads * launch.Blocks(s.HeadSize, scanThreads*scanRows/size*scanColumns)
	l.Launch(launch.Launch{
		Module: "ops/scan", Kernel: "scan_" + strconv.Itoa(size), Threads: scanThreads, Params: p,
		Grid:  launch.Grid{blocks, min(tokens, max(steppingBlocks*l.Target().Multiprocessors/blocks, 1), math.MaxUint16)},
		Bytes: l.traffic() + stateTraffic(p.State, tokens),
	})
}
