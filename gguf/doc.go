// Package gguf reads and writes GGUF, the file format of llama.cpp: metadata,
// followed by named tensors.
//
// Opening a file reads only its header, and checks all of it against the file's
// size, so a damaged or hostile file costs an error and little memory. Versions
// 2 and 3 are read, whole or split into shards; version 3 is written. Shapes are
// in NumPy order, the reverse of the order in the file.
package gguf
