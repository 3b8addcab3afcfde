// Package step is what the lowering of an op works with: it asks a [Builder]
// for memory and adds the steps that compute the op.
package step

import (
	"fmt"

	"github.com/heddle/heddle/backend/cpu/internal/pool"
	"github.com/heddle/heddle/internal/op"
)

// A Step is one job for the workers; the next begins when all its items are
// done. Neither function may allocate. Either fails the run by panicking, with
// an error if it is the caller's fault: see [Index].
type Step struct {
	Name string

	// Begin is called first and alone, with the run's counts. It may keep what
	// Task needs of them, since an executable does one run at a time.
	Begin func(counts []int) Work

	// Task does one item, which should take from one to a few hundred
	// microseconds. Its result must not depend on the worker.
	Task pool.Task
}

// Work is what a step has to do in one run.
type Work struct {
	Items      int   // zero skips the step
	Bytes      int64 // the least that it must read and write
	Operations int64 // arithmetic, where a multiply-add is two
}

const (
	// operationsPerByte weighs arithmetic against traffic for cached data.
	operationsPerByte = 4
	// sharedBytes is about two microseconds of work. Less than that is done
	// before other cores could fetch the operands.
	sharedBytes = 64 << 10
)

// Small reports whether the work is better done by the caller alone.
func (w Work) Small() bool {
	return w.Items <= 1 || w.Bytes+w.Operations/operationsPerByte < sharedBytes
}

// Index returns i, or fails the run with [op.ErrIndex] if it is not in [0, size).
func Index(i int32, size int) int {
	if i < 0 || int(i) >= size {
		panic(fmt.Errorf("%w: %d is not in [0, %d)", op.ErrIndex, i, size))
	}
	return int(i)
}

// Ceil returns how many parts of the given size cover n.
func Ceil(n, size int) int { return (n + size - 1) / size }

// Part returns the bounds of the i'th of those parts.
func Part(i, n, size int) (lo, hi int) { return i * size, min((i+1)*size, n) }
