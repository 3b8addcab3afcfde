// Package bench measures models: their speed, the time of each kernel, and their
// perplexity. "heddle bench" and "heddle perplexity" are built on it.
//
// Its own benchmarks cover kernels and whole models, in benchstat's format:
//
//	go test -run '^$' -bench . ./bench -device cuda
package bench
