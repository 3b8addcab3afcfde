// Package cpu computes on the host's processors, in Go and Go assembly.
//
// It picks the best kernels that the machine can run when a device is opened. The
// environment variable HEDDLE_CPU, set to a name such as avx512, avx2 or generic,
// caps that choice. With one set of kernels, the bits of a row's result depend
// neither on the other rows of its batch nor on the number of threads.
//
// HEDDLE_CPU=amx-prefill gives up the first half of that promise, to multiply
// quantized weights by many rows on the tiles of a Xeon with AMX.
//
// A device owns its workers and its memory budget, so open one for the process
// and give it to every model. Idle workers sleep, busy ones yield to other
// goroutines twice a millisecond, and large buffers live outside the Go heap.
package cpu
