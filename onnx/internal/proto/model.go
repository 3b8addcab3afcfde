// Package proto reads the messages of onnx.proto that inference needs. It leaves
// weights in their files, as sources.
package proto

import (
	"fmt"
	"io"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/heddle/heddle/internal/modelfile"
)

// A Model is a ModelProto.
type Model struct {
	Producer, Doc string
	Opsets        map[string]int // by domain, which is "" for the standard ops
	Metadata      map[string]string
	Graph         *Graph
	Functions     map[string]*Function // by the [Node.Callee] that calls each
}

// A Graph is a GraphProto.
type Graph struct {
	Nodes           []*Node
	Initializers    []*Tensor
	Inputs, Outputs []Value
}

// A Value is a ValueInfoProto.
type Value struct {
	Name  string
	Kind  string   // such as "sequence", or empty for a tensor
	Type  Type     // 0 if the file does not say
	Sizes []int    // -1 for one that varies; nil if the file gives no rank
	Axes  []string // the names of those that vary
}

// A Function is a FunctionProto.
type Function struct {
	Inputs, Outputs []string
	Nodes           []*Node
	Opsets          map[string]int
	Defaults        map[string]*Attribute
}

// A Node is a NodeProto. An empty name is an absent input or output.
type Node struct {
	Name, Domain, Op, Overload string
	Inputs, Outputs            []string
	Attributes                 map[string]*Attribute
}

// Callee is the op with its domain and overload, as in "com.microsoft.Attention".
func (n *Node) Callee() string {
	name := strings.TrimPrefix(n.Domain+"."+n.Op, ".")
	if n.Overload != "" {
		name += ":" + n.Overload
	}
	return name
}

// String gives the op and any name, as in `Conv "stem"`.
func (n *Node) String() string {
	if n.Name == "" {
		return n.Callee()
	}
	return fmt.Sprintf("%s %q", n.Callee(), n.Name)
}

// An Attribute is an AttributeProto. A single number or string is a list of one.
type Attribute struct {
	Ints      []int64
	Floats    []float32
	Strings   []string
	Tensor    *Tensor
	Graph     *Graph
	Reference string // to an attribute of the function's caller
}

// An Opener returns the file of external data at a location, and its size.
type Opener func(location string) (io.ReaderAt, int64, error)

// Read decodes a model. Its large tensors read from the files later.
func Read(file io.ReaderAt, size int64, external Opener) (*Model, error) {
	whole := field{decoder: &decoder{file: file, size: size, external: external}, wire: protowire.BytesType, length: size}
	m := &Model{Opsets: map[string]int{}, Metadata: map[string]string{}, Functions: map[string]*Function{}}
	var producer, version string
	for number, f := range whole.fields() {
		switch number {
		case 2:
			producer = f.text()
		case 3:
			version = f.text()
		case 6:
			m.Doc = f.text()
		case 7:
			m.Graph = f.graph()
		case 8:
			f.opset(m.Opsets)
		case 14:
			key, value := f.pair()
			m.Metadata[key] = value
		case 25:
			name, function := f.function()
			m.Functions[name] = function
		}
	}
	if m.Producer = strings.TrimSpace(producer + " " + version); m.Graph == nil {
		whole.fail("there is no graph")
	}
	// Protobuf has no magic number, but writers begin with the first field.
	const irVersionTag = 1 << 3
	if whole.err != nil {
		if start := whole.peek(0, min(size, modelfile.Prefix)); len(start) == 0 || start[0] != irVersionTag {
			return nil, fmt.Errorf("not an ONNX file: %s", modelfile.Describe(start))
		}
	}
	return m, whole.err
}

// domain gives the standard ops one name.
func (f field) domain() string {
	if name := f.text(); name != "ai.onnx" {
		return name
	}
	return ""
}

func (f field) opset(opsets map[string]int) {
	domain, version := "", 0
	for number, f := range f.fields() {
		switch number {
		case 1:
			domain = f.domain()
		case 2:
			version = int(f.integer())
		}
	}
	opsets[domain] = version
}

func (f field) graph() *Graph {
	if f.nesting++; f.nesting > MaxNesting {
		f.fail("graphs are nested more than %d deep", MaxNesting)
	}
	g := &Graph{}
	for number, f := range f.fields() {
		switch number {
		case 1:
			g.Nodes = append(g.Nodes, f.node())
		case 5:
			g.Initializers = append(g.Initializers, f.tensor())
		case 11:
			g.Inputs = append(g.Inputs, f.value())
		case 12:
			g.Outputs = append(g.Outputs, f.value())
		case 15:
			f.fail("sparse initializers are not supported")
		}
	}
	f.nesting--
	return g
}

func (f field) function() (callee string, function *Function) {
	var caller Node
	function = &Function{Opsets: map[string]int{}, Defaults: map[string]*Attribute{}}
	for number, f := range f.fields() {
		switch number {
		case 1:
			caller.Op = f.text()
		case 4:
			function.Inputs = append(function.Inputs, f.text())
		case 5:
			function.Outputs = append(function.Outputs, f.text())
		case 7:
			function.Nodes = append(function.Nodes, f.node())
		case 9:
			f.opset(function.Opsets)
		case 10:
			caller.Domain = f.domain()
		case 11:
			f.attribute(function.Defaults)
		case 13:
			caller.Overload = f.text()
		}
	}
	return caller.Callee(), function
}

func (f field) node() *Node {
	n := &Node{Attributes: map[string]*Attribute{}}
	for number, f := range f.fields() {
		switch number {
		case 1:
			n.Inputs = append(n.Inputs, f.text())
		case 2:
			n.Outputs = append(n.Outputs, f.text())
		case 3:
			n.Name = f.text()
		case 4:
			n.Op = f.text()
		case 5:
			f.attribute(n.Attributes)
		case 7:
			n.Domain = f.domain()
		case 8:
			n.Overload = f.text()
		}
	}
	return n
}

func (f field) attribute(attributes map[string]*Attribute) {
	name, kind, a := "", int64(0), &Attribute{}
	for number, f := range f.fields() {
		switch number {
		case 1:
			name = f.text()
		case 2, 7:
			a.Floats = f.appendFloats(a.Floats)
		case 3, 8:
			a.Ints = f.appendInts(a.Ints)
		case 4, 9:
			a.Strings = append(a.Strings, f.text())
		case 5:
			a.Tensor = f.tensor()
		case 6:
			a.Graph = f.graph()
		case 20:
			kind = f.integer()
		case 21:
			a.Reference = f.text()
		}
	}
	// A proto3 writer leaves out a single value that is zero.
	switch {
	case kind == 1 && a.Floats == nil:
		a.Floats = []float32{0}
	case kind == 2 && a.Ints == nil:
		a.Ints = []int64{0}
	case kind == 3 && a.Strings == nil:
		a.Strings = []string{""}
	}
	attributes[name] = a
}

func (f field) value() (v Value) {
	kinds := map[protowire.Number]string{4: "sequence", 5: "map", 7: "opaque value", 8: "sparse tensor", 9: "optional value"}
	for number, f := range f.fields() {
		switch number {
		case 1:
			v.Name = f.text()
		case 2:
			for number, f := range f.fields() {
				if number == 1 {
					f.tensorType(&v)
				} else if kind, ok := kinds[number]; ok {
					v.Kind = kind
				}
			}
		}
	}
	return v
}

func (f field) tensorType(v *Value) {
	for number, f := range f.fields() {
		switch number {
		case 1:
			v.Type = Type(f.integer())
		case 2:
			v.Sizes, v.Axes = []int{}, nil
			for _, f := range f.fields() {
				size, name := f.dimension()
				v.Sizes, v.Axes = append(v.Sizes, size), append(v.Axes, name)
			}
		}
	}
}

func (f field) dimension() (size int, name string) {
	size = -1
	for number, f := range f.fields() {
		switch number {
		case 1:
			size = max(int(f.integer()), -1)
		case 2:
			name = f.text()
		}
	}
	return size, name
}
