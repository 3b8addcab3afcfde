package main

import (
	"slices"
	"sync"
	"sync/atomic"
)

// These do turns × 12 independent FMAs on whole registers.
func fmaAVX2(turns int)
func fmaAVX512(turns int)

// peak does a product's arithmetic with no loads or stores, if the device uses FMA.
func peak(features []string, threads int) []contestant {
	const turns = 1 << 16
	loop, lanes := fmaAVX2, 8
	if slices.Contains(features, "avx512") {
		loop, lanes = fmaAVX512, 16
	} else if slices.Contains(features, "generic") {
		return nil
	}
	return []contestant{local("FMA peak", func() {
		var done atomic.Int64
		var workers sync.WaitGroup
		for range threads {
			workers.Go(func() {
				for done.Add(int64(turns*12*lanes*2)) <= productOperations {
					loop(turns)
				}
			})
		}
		workers.Wait()
	})}
}
