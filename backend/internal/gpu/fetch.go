package gpu

import (
	"slices"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
)

// fetch returns the steps that copy the counts and the coherent inputs to the device.
func (e *executable) fetch(b bucket) []step {
	l := e.layout
	var mirrors []mirror
	add := func(host *buffer, offset, bytes int64) {
		mirrors = append(mirrors, mirror{host.address, e.block().Add(int(offset)), roundUp(bytes, chunkBytes) / chunkBytes})
	}
	if len(b) > 0 {
		add(e.words, l.counts, l.countBytes())
	}
	if e.borrows && l.room.counters > 0 {
		add(e.zeros, l.counters, l.room.counters)
	}
	for _, v := range l.program.Inputs {
		if e.mirrored(v) {
			bytes := v.Bytes()
			if v.Dim != nil {
				bytes = bytes / int64(v.Dim.Max) * int64(b.bound(v.Dim))
			}
			add(e.buffers[v], l.mirrors[v], bytes)
		}
	}
	return copySteps(mirrors)
}

func copySteps(mirrors []mirror) []step {
	r := recorder{op: "Fetch"}
	for group := range slices.Chunk(mirrors, len(fetchParams{}.Mirrors)) {
		var params fetchParams
		longest, total := int64(0), int64(0)
		for i, m := range group {
			params.Mirrors[i], longest, total = m, max(longest, m.Chunks), total+m.Chunks
		}
		r.Launch(launch.Launch{
			Module: runtimeModule, Kernel: "fetch", Params: params, Bytes: 2 * total * chunkBytes,
			Grid: launch.Grid{launch.Blocks(int(longest), fetchThreads), len(group)}, Threads: fetchThreads,
		})
	}
	return r.steps
}

func (e *executable) mirrored(v *op.Value) bool {
	_, hasMirror := e.layout.mirrors[v]
	return hasMirror && e.buffers[v].kind == backend.Coherent
}
