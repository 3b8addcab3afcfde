// Package tensor holds the vocabulary that the rest of heddle shares: element
// types, shapes, tensors in host memory and tensors that are read on demand.
//
// Axes are in NumPy order: the last one is contiguous, and the blocks of a
// quantized type run along it.
package tensor
