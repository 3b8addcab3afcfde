// Package cpu computes on the host's processors, in Go and Go assembly.
//
// It picks AVX-512 VNNI, AVX2 or portable kernels when a device is opened. The
// environment variable HEDDLE_CPU, set to avx512, avx2 or generic, caps that
// choice. With one set of kernels, the bits of a row's result depend neither
// on the other rows of its batch nor on the number of threads.
//
// A device owns its workers and its memory budget, so open one for the process
// and give it to every model. Idle workers sleep, busy ones yield to other
// goroutines twice a millisecond, and large buffers live outside the Go heap.
package cpu
