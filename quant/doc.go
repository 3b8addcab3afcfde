// Package quant converts between float32 and the types in which weights are
// stored: F32, F16, BF16, and the block formats of GGUF files.
//
// A block format keeps a few bits for each element, under scales that a run of
// elements shares. The bytes mean exactly what they mean to ggml. The formats
// with 32 elements to a block are rounded by a fixed rule. The K formats are
// fitted by a search for the least squared error, which is much slower, so
// quantize the rows of a large tensor concurrently.
package quant
