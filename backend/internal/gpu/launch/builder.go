package launch

import "github.com/heddle/heddle/internal/op"

// A Builder collects the launches of one op. Lowering runs first to measure,
// with addresses that are aligned but lead nowhere, so it must have no other effect.
type Builder interface {
	Target() Target

	// Tensor locates an operand or a result of the op.
	Tensor(*op.Value) Tensor

	// Launch adds a launch, which sees all that earlier ones wrote once it has
	// called await_inputs.
	Launch(Launch)

	// Scratch returns memory of arbitrary content that lasts until the op ends.
	Scratch(bytes int) Pointer

	// Counters returns n words that are zero, and that the op must leave at zero.
	Counters(n int) Pointer

	// Once returns memory that lasts the whole run, for a table that several ops
	// share. The first call with a key calls fill, whose launches complete before
	// the next begins: the table may be read before await_inputs.
	Once(key any, bytes int, fill func(memory Pointer)) Pointer

	// Constant returns a copy of data on the device, the same one for equal data.
	Constant(data []byte) Pointer

	// TensorMap returns a constant that describes a matrix to the copy engine (TMA). It needs Hopper.
	TensorMap(Tiled) Pointer

	// Fault returns a Fault of port.cuh. A run in which it is raised ends with err.
	Fault(err error) Pointer
}

// Address returns 0 for an operand that is absent.
func Address(b Builder, v *op.Value) Pointer {
	if v == nil {
		return 0
	}
	return b.Tensor(v).Data
}

// Runs counts the runs of the given length in a value: the most that the bucket
// allows, and the true number.
func Runs(b Builder, v *op.Value, length int) (bound int, count Count) {
	t := b.Tensor(v)
	bound = t.Shape.Elements() / length
	if v.Dim == nil {
		return bound, Fixed(bound)
	}
	return bound, t.Leading.Times(bound / t.Shape[0])
}
