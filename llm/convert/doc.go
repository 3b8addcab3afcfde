// Package convert writes GGUF files, from a safetensors checkpoint in the layout
// of Hugging Face transformers or from another GGUF file, quantizing on the way.
//
// Checkpoints of the families llama, qwen2, qwen3, gpt2 and bert are converted.
// The files have llama.cpp's keys and tensor names, so they load there too.
package convert
