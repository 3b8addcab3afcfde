// Package convert writes GGUF files, from a safetensors checkpoint in the layout
// of Hugging Face transformers or from another GGUF file, quantizing on the way.
//
// Every family that package llm runs is converted. The files have llama.cpp's keys
// and tensor names, so they load there too.
package convert
