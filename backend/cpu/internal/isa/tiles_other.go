//go:build !(linux && amd64)

package isa

// tilesPermitted is false because no other system has been tried.
func tilesPermitted() bool { return false }

// SuitsThread reports whether this thread may run l's kernels.
func (l Level) SuitsThread() bool { return true }
