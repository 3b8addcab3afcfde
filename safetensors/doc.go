// Package safetensors reads the weights that PyTorch models are published in:
// one .safetensors file, or shards that a .safetensors.index.json lists.
//
// Opening a file reads only its header, and checks all of it against the file's
// size. The tensors are read on demand. [Write] makes a file.
package safetensors
