// Package ops translates ONNX's operators into package graph, one node at a time
// and for known shapes. Shape arithmetic, and whatever else is small and constant,
// is computed on the host as it is met.
package ops

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle/heddle/onnx/internal/proto"
)

// MaxOpset is the newest set of standard operators whose definitions were followed.
const MaxOpset = 29

// A table defines operators by their names.
type table map[string]definition

// A definition's signature lists the inputs, the outputs and the attributes:
//
//	X #axes !unused others... -> Y; keepdims mode=linear|cubic
//
// The translation reads the elements of an input that is marked #. An input or an
// output that is marked !, an attribute that is not listed and a value that is not
// among an attribute's choices are all refused.
type definition struct {
	signature string
	translate func(*call)
}

// A Role says what the scheduling of an operator must know.
type Role int

// The roles.
const (
	Plain      Role = iota
	Arithmetic      // no input is larger than the result, so a result that is a shape is best made on the host
	Measure         // reads its input's shape, and no element
	Host            // the size of its result depends on its inputs' elements, so it runs on the host
	Random          // takes a seed after its inputs
	Control         // runs other graphs, and has no translation
)

var roles = map[Role]string{
	Arithmetic: "Add Sub Mul Div Neg Min Max Concat Identity Reshape Squeeze Unsqueeze",
	Measure:    "Shape Size",
	Host:       "Compress NonMaxSuppression NonZero Unique",
	Random:     "RandomNormal RandomNormalLike RandomUniform RandomUniformLike",
	Control:    "If Loop Scan",
}

// An older form of these has the same attributes but another meaning.
var firstOpsets = map[string]int{"Resize": 11, "Scan": 9, "Tile": 6, "PRelu": 7, "GroupNormalization": 18}

// A restriction refuses a mix of attributes that no signature can.
type restriction struct {
	what   string
	broken func(*Node) bool
}

var restrictions = map[string]restriction{
	"ConvTranspose": {"more than two dimensions", func(n *Node) bool { return len(n.Ints("kernel_shape", n.Ints("strides")...)) > 2 }},

	"RNN":                               usualActivations("Tanh"),
	"GRU":                               usualActivations("Sigmoid", "Tanh"),
	"LSTM":                              usualActivations("Sigmoid", "Tanh", "Tanh"),
	"com.microsoft.DynamicQuantizeLSTM": usualActivations("Sigmoid", "Tanh", "Tanh"),
}

// An Op is a supported operator.
type Op struct {
	Name            string
	Role            Role
	inputs, outputs []string
	attributes      map[string][]string // the choices of each, or nil for any
	translate       func(*call)
}

var all = map[string]*Op{}

func init() {
	control := table{
		"If":   {signature: "cond -> outputs...; then_branch else_branch"},
		"Loop": {signature: "M cond initial... -> outputs...; body"},
		"Scan": {signature: "inputs... -> outputs...; body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions"},
	}
	for _, t := range []table{
		control, elementwiseOps, activationOps, shapeOps, constantOps, indexOps, reduceOps, hostOps, productOps,
		normOps, imageOps, recurrentOps, signalOps, attentionOps, quantizedOps, transformerOps,
	} {
		for name, d := range t {
			operands, attributes, _ := strings.Cut(d.signature, ";")
			inputs, outputs, _ := strings.Cut(operands, "->")
			o := &Op{Name: name, inputs: strings.Fields(inputs), outputs: strings.Fields(outputs), attributes: map[string][]string{}, translate: d.translate}
			for attribute := range strings.FieldsSeq(attributes) {
				name, choices, _ := strings.Cut(attribute, "=")
				o.attributes[name] = strings.FieldsFunc(choices, func(r rune) bool { return r == '|' })
			}
			all[name] = o
		}
	}
	for role, names := range roles {
		for name := range strings.FieldsSeq(names) {
			all[name].Role = role
		}
	}
}

// Lookup returns the operator that a node calls, or nil.
func Lookup(n *proto.Node) *Op {
	if n.Domain == "com.microsoft" && (n.Op == "QuantizeLinear" || n.Op == "DequantizeLinear") {
		return all[n.Op] // as they were before the standard ones took narrower types
	}
	return all[n.Callee()]
}

// operand returns the name, with its mark, of an input or an output.
func operand(names []string, i int) string {
	switch {
	case i < len(names):
		return names[i]
	case len(names) > 0 && strings.HasSuffix(names[len(names)-1], "..."):
		return names[len(names)-1]
	}
	return "!" + strconv.Itoa(i)
}

// Reads reports whether the translation needs the elements of an input.
func (o *Op) Reads(input int) bool { return operand(o.inputs, input)[0] == '#' }

// Lacks lists what a node asks for that the translation does not do.
func (o *Op) Lacks(n *proto.Node, opset int) (lacks []string) {
	if n.Domain == "" && opset < firstOpsets[o.Name] {
		lacks = append(lacks, fmt.Sprintf("%s before opset %d", o.Name, firstOpsets[o.Name]))
	}
	if r, ok := restrictions[o.Name]; ok && r.broken(&Node{Op: o, Attributes: n.Attributes}) {
		lacks = append(lacks, o.Name+" with "+r.what)
	}
	check := func(kind string, given, known []string) {
		for i, name := range given {
			if own, refused := strings.CutPrefix(operand(known, i), "!"); refused && name != "" {
				lacks = append(lacks, fmt.Sprintf("%s's %s %s", o.Name, kind, own))
			}
		}
	}
	check("input", n.Inputs, o.inputs)
	check("output", n.Outputs, o.outputs)
	for name, a := range n.Attributes {
		choices, known := o.attributes[name]
		values := slices.Clone(a.Strings)
		for _, x := range a.Ints {
			values = append(values, strconv.FormatInt(x, 10))
		}
		for _, x := range a.Floats {
			values = append(values, fmt.Sprint(x))
		}
		other := slices.IndexFunc(values, func(value string) bool { return !slices.Contains(choices, value) })
		switch {
		case !known:
			lacks = append(lacks, fmt.Sprintf("%s's attribute %s", o.Name, name))
		case len(choices) > 0 && other >= 0:
			lacks = append(lacks, fmt.Sprintf("%s with %s=%s", o.Name, name, values[other]))
		case a.Tensor != nil && !a.Tensor.Type.Supported():
			lacks = append(lacks, fmt.Sprintf("%s of type %v", o.Name, a.Tensor.Type))
		case slices.Contains(typeAttributes, name) && len(a.Ints) > 0 && a.Ints[0] != 0 && !proto.Type(a.Ints[0]).Supported():
			lacks = append(lacks, fmt.Sprintf("%s to type %v", o.Name, proto.Type(a.Ints[0])))
		}
	}
	return lacks
}

var typeAttributes = []string{"to", "dtype", "output_dtype", "output_datatype"}

// All returns the operators in the order of their names.
func All() []*Op {
	return slices.SortedFunc(maps.Values(all), func(a, b *Op) int { return strings.Compare(a.Name, b.Name) })
}

// Limits describes what Lacks refuses, apart from attributes that are not listed.
func (o *Op) Limits() (limits []string) {
	if first := firstOpsets[o.Name]; first > 11 {
		limits = append(limits, fmt.Sprintf("from opset %d", first))
	}
	if r, ok := restrictions[o.Name]; ok {
		limits = append(limits, "not with "+r.what)
	}
	for _, name := range slices.Concat(o.inputs, o.outputs) {
		if name, refused := strings.CutPrefix(name, "!"); refused {
			limits = append(limits, "no `"+name+"`")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(o.attributes)) {
		if choices := o.attributes[name]; len(choices) > 0 {
			limits = append(limits, fmt.Sprintf("`%s` is %s", name, strings.Join(choices, " or ")))
		}
	}
	return limits
}
