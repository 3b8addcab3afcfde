package llm

// A Split says how a model is spread over several devices.
//
// The zero value is a pipeline, in which each device has a stretch of the layers.
// The stretches are equal as far as memory allows, except that a CPU among GPUs
// gets only what they cannot hold: a mixture's experts first, and then whole layers.
type Split struct {
	// Tensor makes the devices divide every layer instead, which speeds up a single
	// stream but needs a fast link between them.
	Tensor bool

	// Stages, with Tensor, makes a pipeline of so many equal groups of devices.
	Stages int

	// Shares fixes the proportions, with a number for each device.
	Shares []float64

	// GPULayers, if not 0, is the number of layers that the GPUs get. The CPU, which
	// must be among the devices and has no entry in Shares, gets the rest.
	GPULayers int

	// CPUExperts keeps the routed experts of every layer in host memory and computes
	// them there, so that a small GPU can run the rest of a large mixture. The CPU must
	// be among the devices, and has no entry in Shares.
	CPUExperts bool

	// NoStreaming makes the CPU compute its part of every batch, and keep its layers' KV cache. By default
	// an NVIDIA card keeps that cache, and takes over a large batch, for which the weights are pinned.
	NoStreaming bool

	// UseCPU lets the model use the CPU although it is not among the devices: for
	// GPULayers, for CPUExperts, and for what a pipeline's GPUs cannot hold.
	// With it the same options serve a machine without a GPU, where GPULayers only logs a warning.
	UseCPU bool
}
