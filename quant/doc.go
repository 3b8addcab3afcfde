// Package quant converts between float32 and the types in which weights are
// stored: F32, F16, BF16, and the block formats of GGUF files.
//
// A block format keeps a few bits for each element, under scales that a run of
// elements shares. The bytes mean exactly what they mean to ggml, and every type
// in which ggml stores weights can be read.
//
// Fewer can be written. Q8_0, Q5_0, Q5_1, Q4_0 and Q4_1 are rounded by a fixed
// rule. Q6_K, Q5_K and Q4_K are fitted by a search for the least squared error,
// which is much slower, so quantize the rows of a large tensor concurrently.
package quant
