package launch

// A Builder collects the launches of one op. Lowering runs first to measure,
// with addresses that are aligned but lead nowhere, so it must have no other effect.
type Builder interface {
	Target() Target

	// Launch adds a launch, which sees all that earlier ones wrote once it has
	// called await_inputs.
	Launch(Launch)

	// Scratch returns memory of arbitrary content that lasts until the op ends.
	Scratch(bytes int) Pointer

	// Counters returns n words that are zero, and that the op must leave at zero.
	Counters(n int) Pointer

	// Constant returns a copy of data on the device.
	Constant(data []byte) Pointer

	// Fault returns a Fault of port.cuh. A run in which it is raised ends with err.
	Fault(err error) Pointer
}
