// Package ceiling does the least that the CPU's kernels must: arithmetic without
// memory, and reading without arithmetic. Their times bound those of the kernels.
package ceiling

import (
	"runtime"
	"sync"
	"sync/atomic"
)

// A Loop multiplies and adds twelve vectors in each turn.
type Loop struct {
	run   func(turns int)
	lanes int
}

// Floats and Bytes hold the loops for F32 and for 8-bit integers, under the names
// that the CPU device gives its instruction sets.
var Floats, Bytes = map[string]Loop{}, map[string]Loop{}

// Do shares at least so many operations among threads. A multiply-add is two.
func (l Loop) Do(operations int64, threads int) {
	const turns = 1 << 14
	piece := int64(turns * 12 * 2 * l.lanes)
	share(int((operations+piece-1)/piece), threads, func(int) { l.run(turns) })
}

// Read has threads fetch every cache line of memory, which is whole megabytes.
// Each reads several places side by side, as the kernels for one token do.
func Read(memory []byte, threads int) {
	const line, stream = 64, 256 << 10
	share(len(memory)/(4*stream), threads, func(i int) {
		piece, sum := (*[4 * stream]byte)(memory[i*4*stream:]), byte(0)
		for at := 0; at < stream; at += line {
			sum += piece[at] + piece[stream+at] + piece[2*stream+at] + piece[3*stream+at]
		}
		runtime.KeepAlive(sum)
	})
}

func share(pieces, threads int, do func(piece int)) {
	var taken atomic.Int64
	var workers sync.WaitGroup
	for range threads {
		workers.Go(func() {
			for i := int(taken.Add(1)); i <= pieces; i = int(taken.Add(1)) {
				do(i - 1)
			}
		})
	}
	workers.Wait()
}
