package onnx

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/internal/modelfile"
	"github.com/heddle/heddle/onnx/internal/flow"
	"github.com/heddle/heddle/onnx/internal/ops"
	"github.com/heddle/heddle/onnx/internal/proto"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// A Model is an open ONNX model. It is safe for concurrent use.
type Model struct {
	file *proto.Model
	flow *flow.Flow

	mu        sync.RWMutex // runs hold it to read
	started   bool         // and not yet closed
	files     modelfile.Set
	ownDevice backend.Device
}

// A Value describes an input or an output.
type Value struct {
	Name string
	Type tensor.Type

	// Shape has -1 for a size that varies, and is nil if the file gives no shape at all.
	Shape tensor.Shape

	// Axes has the file's name for each size that varies, such as "batch", or "".
	Axes []string
}

// String gives the type and shape, as in "I64[batch 128]".
func (v Value) String() string {
	if v.Shape == nil {
		return v.Type.String() + "[...]"
	}
	sizes := make([]string, len(v.Shape))
	for i, size := range v.Shape {
		switch {
		case size >= 0:
			sizes[i] = strconv.Itoa(size)
		case i < len(v.Axes) && v.Axes[i] != "":
			sizes[i] = v.Axes[i]
		default:
			sizes[i] = "?"
		}
	}
	return v.Type.String() + "[" + strings.Join(sizes, " ") + "]"
}

func describe(declared ...proto.Value) (values []Value) {
	for _, v := range declared {
		values = append(values, Value{v.Name, v.Type.Storage(), slices.Clone(v.Sizes), slices.Clone(v.Axes)})
	}
	return values
}

// Inputs lists what [Model.Run] takes, in the file's order.
func (m *Model) Inputs() []Value { return describe(m.flow.Inputs...) }

// Outputs lists what [Model.Run] gives, in the file's order.
func (m *Model) Outputs() []Value { return describe(m.file.Graph.Outputs...) }

// Metadata is what a file says about its model.
type Metadata struct {
	Producer   string            // the exporter, with its version
	Doc        string            // a description
	Properties map[string]string // the file's metadata_props
	Opsets     map[string]int    // by domain, which is "" for the standard operators
	Operators  map[string]int    // the number of nodes of each, with functions inlined
}

// Metadata returns a copy of the model's metadata.
func (m *Model) Metadata() Metadata {
	return Metadata{m.file.Producer, m.file.Doc, maps.Clone(m.file.Metadata), maps.Clone(m.file.Opsets), maps.Clone(m.flow.Ops)}
}

// Run computes every output. It needs each of the model's inputs, with the type and
// the fixed sizes that [Model.Inputs] gives. It does not change or keep them, and the
// outputs are the caller's.
func (m *Model) Run(ctx context.Context, inputs map[string]*tensor.Tensor) (map[string]*tensor.Tensor, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	results, err := m.run(ctx, inputs, nil)
	if err != nil {
		return nil, err
	}
	outputs := map[string]*tensor.Tensor{}
	for i, declared := range m.file.Graph.Outputs {
		if outputs[declared.Name], err = export(results[i], declared.Type); err != nil {
			return nil, fmt.Errorf("output %q: %w", declared.Name, err)
		}
	}
	return outputs, nil
}

// Profile is like [Model.Run], but returns the time of each kernel in place of the outputs.
func (m *Model) Profile(ctx context.Context, inputs map[string]*tensor.Tensor) ([]backend.Timing, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	var timings []backend.Timing
	_, err := m.run(ctx, inputs, &timings)
	return timings, err
}

func (m *Model) run(ctx context.Context, inputs map[string]*tensor.Tensor, timings *[]backend.Timing) ([]*ops.Value, error) {
	values, err := m.check(inputs)
	if err != nil {
		return nil, err
	}
	if !m.started {
		return nil, fmt.Errorf("the model is %w", backend.ErrClosed)
	}
	return m.flow.Run(ctx, values, timings)
}

// check puts the inputs in the file's order.
func (m *Model) check(inputs map[string]*tensor.Tensor) (values []*ops.Value, err error) {
	var names []string
	for _, declared := range m.flow.Inputs {
		names = append(names, declared.Name)
		t := inputs[declared.Name]
		fits := func(size, wanted int) bool { return wanted < 0 || size == wanted }
		switch {
		case t == nil:
			err = errors.Join(err, fmt.Errorf("the input %q, %v, is missing", declared.Name, describe(declared)[0]))
		case t.Type() != declared.Type.Storage() || declared.Sizes != nil && !slices.EqualFunc(t.Shape(), declared.Sizes, fits):
			err = errors.Join(err, fmt.Errorf("the input %q is %v%v, but must be %v", declared.Name, t.Type(), t.Shape(), describe(declared)[0]))
		default:
			values = append(values, ops.Constant(declared.Type, t))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(inputs)) {
		if !slices.Contains(names, name) {
			err = errors.Join(err, fmt.Errorf("the model has no input %q, only %q", name, names))
		}
	}
	return values, err
}

// export copies a result, which may be a constant or an input, into its declared type.
func export(v *ops.Value, t proto.Type) (*tensor.Tensor, error) {
	if v.Type.IsFloat() != t.IsFloat() {
		return nil, fmt.Errorf("it is declared as %v, but computed as %v", t, v.Type)
	}
	result, err := v.InMemory()
	if err != nil {
		return nil, err
	}
	if result.Type() == t.Storage() {
		return tensor.FromBytes(result.Type(), slices.Clone(result.Bytes()), v.Shape...)
	}
	converted, err := quant.Convert(result, t.Storage())
	if err != nil {
		return nil, err
	}
	return tensor.Read(converted)
}

// Close waits for the runs in progress, and releases the model's memory and files.
func (m *Model) Close() (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.started {
		err = m.flow.Close()
	}
	if m.ownDevice != nil {
		err = errors.Join(err, m.ownDevice.Close())
	}
	m.started, m.ownDevice = false, nil
	return errors.Join(err, m.files.Close())
}
