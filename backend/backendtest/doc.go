// Package backendtest is the conformance suite for backends.
//
// It runs every op, weight type and fusion on seeded random data of awkward
// sizes, and compares each element with a float64 reference. Each program runs
// several times with different counts, zero among them, and whatever a run
// should not read or must overwrite is filled with NaN first.
//
// An element passes if it is within tolerance × (|expected| + typical), where
// typical is the size of the values around it, and the root mean square of those
// errors must be within a third of the tolerance:
//
//	moves, indices and I32                 exact
//	element-wise, reductions, norms        1e-5
//	F32 products, convolution, attention   1e-4
//	F16 weights, attention over a cache    5e-3
//	BF16 weights                           2e-2
//	quantized weights                      4e-2, for activations rounded to 8 bits
//
// Layers of several products are allowed the sum of theirs. On a device with
// [backend.Info.BFloat16], products that may round their operands have BF16's tolerance.
package backendtest
