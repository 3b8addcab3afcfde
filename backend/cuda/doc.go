// Package cuda runs programs on NVIDIA cards, from Turing (compute capability
// 7.5) on, under Linux and Windows.
//
// It needs the NVIDIA driver and nothing else: the kernels are part of the
// package, and the driver is loaded when a device is first opened. cuBLAS, if it
// is installed, serves the large F32 products that it does faster.
//
// A program that imports this package is linked dynamically, even without cgo.
package cuda

//go:generate go run ./internal/generate -o internal/code/compiled
