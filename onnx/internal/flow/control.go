package flow

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/heddle/heddle/onnx/internal/ops"
	"github.com/heddle/heddle/onnx/internal/proto"
)

func (r *run) control(n *node) error {
	var out []*ops.Value
	var err error
	switch in := r.get(n.in[:n.own]); n.Op.Name {
	case "If":
		out, err = r.branch(n, in)
	case "Loop":
		out, err = r.loop(n, in)
	case "Scan":
		out, err = r.scan(n, in)
	}
	if err == nil && len(out) < len(n.out) {
		err = fmt.Errorf("there are %d outputs, not %d", len(out), len(n.out))
	}
	if err != nil {
		return fmt.Errorf("%v: %w", n, err)
	}
	r.set(n.out, out)
	return nil
}

var errMissing = errors.New("an input or an output is missing")

func allPresent(values []*ops.Value) error {
	if slices.Contains(values, nil) {
		return errMissing
	}
	return nil
}

// integer returns the element of an optional input.
func integer(v *ops.Value, otherwise int64) (int64, error) {
	if v == nil {
		return otherwise, nil
	}
	return v.Int()
}

func (r *run) branch(n *node, in []*ops.Value) ([]*ops.Value, error) {
	if len(in) == 0 || in[0] == nil {
		return nil, errMissing
	}
	switch condition, err := in[0].Int(); {
	case err != nil:
		return nil, err
	case condition != 0:
		return r.block(n.bodies["then_branch"], nil)
	}
	return r.block(n.bodies["else_branch"], nil)
}

func (r *run) loop(n *node, in []*ops.Value) ([]*ops.Value, error) {
	if len(in) < 2 || allPresent(in[2:]) != nil {
		return nil, errMissing
	}
	trips, badTrips := integer(in[0], math.MaxInt64)
	more, badCondition := integer(in[1], 1)
	if err := errors.Join(badTrips, badCondition); err != nil {
		return nil, err
	}
	it := iteration{state: in[2:]}
	for i := int64(0); i < trips && more != 0; i++ {
		out, err := r.block(n.bodies["body"], append([]*ops.Value{ops.Integer(proto.Int64, i), ops.Integer(proto.Bool, 1)}, it.state...))
		if err == nil && len(out) == 0 {
			err = errMissing
		}
		if err == nil {
			more, err = out[0].Int()
		}
		if err == nil {
			err = it.advance(out[1:])
		}
		if err != nil {
			return nil, fmt.Errorf("iteration %d: %w", i, err)
		}
	}
	return it.outputs(n)
}

func (r *run) scan(n *node, in []*ops.Value) ([]*ops.Value, error) {
	scanned := n.Ints("num_scan_inputs", 0)[0]
	if scanned < 1 || scanned > len(in) || allPresent(in) != nil {
		return nil, errMissing
	}
	it, sequences := iteration{state: in[:len(in)-scanned]}, in[len(in)-scanned:]
	axes, length := make([]int, scanned), 0
	for j, v := range sequences {
		if axes[j] = setting(n, "scan_input_axes", j); axes[j] < 0 {
			axes[j] += len(v.Shape)
		}
		if axes[j] < 0 || axes[j] >= len(v.Shape) || j > 0 && v.Shape[axes[j]] != length {
			return nil, fmt.Errorf("the shape %v has no axis %d of the same length as the others", v.Shape, axes[j])
		}
		length = v.Shape[axes[j]]
	}
	for i := range length {
		inputs := slices.Clone(it.state)
		for j, v := range sequences {
			at := i
			if setting(n, "scan_input_directions", j) != 0 {
				at = length - 1 - i
			}
			entry, err := v.Entry(axes[j], at)
			if err != nil {
				return nil, err
			}
			inputs = append(inputs, entry)
		}
		out, err := r.block(n.bodies["body"], inputs)
		if err == nil {
			err = it.advance(out)
		}
		if err != nil {
			return nil, fmt.Errorf("iteration %d: %w", i, err)
		}
	}
	return it.outputs(n)
}

// setting returns an element of a Scan's attribute, which is 0 by default.
func setting(n *node, name string, i int) int {
	if list := n.Ints(name); i < len(list) {
		return list[i]
	}
	return 0
}

// An iteration holds the state that a body carries on, and the rest of its outputs.
type iteration struct {
	state     []*ops.Value
	collected [][]*ops.Value
	elements  int
}

func (it *iteration) advance(outputs []*ops.Value) error {
	if len(outputs) < len(it.state) {
		return errMissing
	}
	it.state, outputs = outputs[:len(it.state)], outputs[len(it.state):]
	if it.collected == nil {
		it.collected = make([][]*ops.Value, len(outputs))
	}
	for i, v := range outputs {
		const overhead = 32 // a value's own memory, in elements
		it.collected[i], it.elements = append(it.collected[i], v), it.elements+v.Shape.Elements()+overhead
	}
	if it.elements > ops.MaxHostElements {
		return fmt.Errorf("the outputs have more than %d elements", ops.MaxHostElements)
	}
	return nil
}

func (it *iteration) outputs(n *node) ([]*ops.Value, error) {
	outputs := slices.Clone(it.state)
	if body := n.Attributes["body"]; it.collected == nil && body != nil && body.Graph != nil {
		// With no iteration, only the file can say what the body would have given.
		declared := body.Graph.Outputs
		for i, v := range declared[min(max(len(declared)-len(n.out)+len(outputs), 0), len(declared)):] {
			none, err := ops.NoEntries(setting(n, "scan_output_axes", i), v)
			if err != nil {
				return nil, err
			}
			outputs = append(outputs, none)
		}
	}
	for i, entries := range it.collected {
		if setting(n, "scan_output_directions", i) != 0 {
			slices.Reverse(entries)
		}
		stack, err := ops.Stack(setting(n, "scan_output_axes", i), entries)
		if err != nil {
			return nil, err
		}
		outputs = append(outputs, stack)
	}
	return outputs, nil
}
