// Package hub downloads models from Hugging Face into a cache.
//
// A model is named owner/name[@REVISION][:QUANT], optionally after "hf.co/". REVISION
// is a commit, a tag or a branch, and "main" by default. QUANT picks among a
// repository's GGUF files, or is the type to which its safetensors are converted. A
// model that is in the cache is used without asking the network. A checkpoint
// that is already on the disk is converted into the same cache.
//
// Downloads resume where they stopped, are checked against the repository's
// checksums, and appear under their names only when complete. Several processes
// may share one cache.
package hub
