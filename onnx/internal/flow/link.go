// Package flow runs a model as a series of programs. A program needs the shape of
// every value, so a graph is cut wherever a shape depends on data, and wherever it
// branches or loops. Each part is compiled for the shapes that it meets.
package flow

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/onnx/internal/ops"
	"github.com/heddle/heddle/onnx/internal/proto"
	"github.com/heddle/heddle/tensor"
)

// The limits of a model whose functions are inlined.
const (
	MaxNodes    = 1 << 20
	MaxOperands = 1 << 24 // of all the nodes
	MaxDepth    = 1 << 10 // of functions, subgraphs and nodes that come before their inputs
)

// A variable is a name of the model, made unique.
type variable struct {
	index    int // in a run's values
	name     string
	block    *block
	constant *ops.Value
	seed     *atomic.Int32 // if it is a random node's, which differs at each use
}

type node struct {
	*ops.Node
	in, out []*variable // nil where absent; the inputs end with those that the bodies capture
	own     int         // inputs before the captured ones
	bodies  map[string]*block
}

// A block is the main graph, or a branch or a loop's body.
type block struct {
	parent          *block
	inputs, outputs []*variable
	captured        map[*variable]bool // from the blocks around it
	nodes           []*node
	steps           []step
}

// A linker resolves names, inlines functions and folds constants.
type linker struct {
	model   *proto.Model
	folder  ops.Builder
	lacks   map[string]bool
	err     error
	ops     map[string]int // how often the file calls each
	stages  []*stage
	counted struct{ variables, nodes, operands, depth int }
}

// A scope has the names of a graph, or of one call of a function.
type scope struct {
	parent     *scope
	block      *block
	names      map[string]*variable
	pending    map[string]*proto.Node // by the names of their outputs
	opsets     map[string]int
	attributes map[string]*proto.Attribute // of the function's caller
}

func (l *linker) fail(format string, args ...any) {
	if l.err == nil {
		l.err = fmt.Errorf(format, args...)
	}
}

func (l *linker) lack(format string, args ...any) { l.lacks[fmt.Sprintf(format, args...)] = true }

// Link prepares a model to run. Its error lists everything that is not supported.
func Link(m *proto.Model, quantize tensor.Type) (*Flow, error) {
	l := &linker{model: m, lacks: map[string]bool{}, ops: map[string]int{}, folder: ops.Builder{Quantize: quantize}}
	main, inputs := l.graph(m.Graph, &scope{opsets: m.Opsets})
	for _, v := range slices.Concat(inputs, m.Graph.Outputs) {
		if v.Kind != "" {
			l.lack("a %s as an input or output", v.Kind)
		} else if !v.Type.Supported() || v.Type.Packed() || v.Type == proto.Double {
			l.lack("inputs and outputs of type %v", v.Type)
		}
	}
	if len(l.lacks) > 0 {
		return nil, fmt.Errorf("%w: %s", ErrUnsupported, strings.Join(slices.Sorted(maps.Keys(l.lacks)), "; "))
	}
	return &Flow{Inputs: inputs, Ops: l.ops, main: main, stages: l.stages, variables: l.counted.variables, quantize: quantize}, l.err
}

// graph returns a graph's block, and those of its inputs that no initializer fills.
func (l *linker) graph(g *proto.Graph, outer *scope) (b *block, inputs []proto.Value) {
	b = &block{parent: outer.block, captured: map[*variable]bool{}}
	s := &scope{parent: outer, block: b, names: map[string]*variable{}, opsets: outer.opsets, attributes: outer.attributes}
	for _, t := range g.Initializers {
		if v := l.define(s, t.Name); t.Source != nil {
			v.constant = ops.Constant(t.Type, t.Source)
		} else {
			l.lack("weights of type %v", t.Type)
		}
	}
	for _, v := range g.Inputs {
		if s.names[v.Name] == nil {
			b.inputs, inputs = append(b.inputs, l.define(s, v.Name)), append(inputs, v)
		}
	}
	l.nodes(s, g.Nodes)
	for _, v := range g.Outputs {
		b.outputs = append(b.outputs, l.use(s, v.Name))
	}
	if l.err == nil && len(l.lacks) == 0 {
		l.stages = append(l.stages, b.schedule()...)
	}
	return b, inputs
}

func (l *linker) variable(b *block, name string) *variable {
	l.counted.variables++
	return &variable{index: l.counted.variables - 1, name: name, block: b}
}

func (l *linker) define(s *scope, name string) *variable {
	v := l.variable(s.block, name)
	l.bind(s, name, v)
	return v
}

func (l *linker) bind(s *scope, name string, v *variable) {
	if s.names[name] != nil {
		l.fail("%q is defined twice", name)
	}
	s.names[name] = v
}

// use finds a name, and has the blocks on the way capture it. It is nil for an input
// that a function's caller left out.
func (l *linker) use(s *scope, name string) *variable {
	for owner := s; owner != nil; owner = owner.parent {
		if n := owner.pending[name]; n != nil {
			l.node(owner, n) // converters do not always leave the nodes in order
		}
		if v, ok := owner.names[name]; ok {
			for b := s.block; v != nil && v.constant == nil && b != v.block; b = b.parent {
				b.captured[v] = true
			}
			return v
		}
	}
	l.fail("%q is used but not defined, or depends on itself", name)
	return l.variable(s.block, name)
}

func (l *linker) nodes(s *scope, nodes []*proto.Node) {
	s.pending = map[string]*proto.Node{}
	for _, n := range nodes {
		for _, name := range n.Outputs {
			if s.pending[name] != nil {
				l.fail("%q is defined twice", name)
			} else if name != "" {
				s.pending[name] = n
			}
		}
	}
	for _, n := range nodes {
		if l.err == nil && slices.ContainsFunc(n.Outputs, func(name string) bool { return s.pending[name] == n }) {
			l.node(s, n)
		}
	}
}

func (l *linker) node(s *scope, original *proto.Node) {
	n := *original
	n.Attributes = s.resolve(n.Attributes)
	for _, name := range n.Outputs {
		delete(s.pending, name)
	}
	l.counted.nodes++
	l.counted.operands += len(n.Inputs) + len(n.Outputs) + len(n.Attributes)
	l.counted.depth++
	defer func() { l.counted.depth-- }()
	if l.counted.nodes > MaxNodes || l.counted.operands > MaxOperands || l.counted.depth > MaxDepth {
		l.fail("with its functions inlined, the model has over %d nodes or %d operands, or nests over %d deep", MaxNodes, MaxOperands, MaxDepth)
	}
	if l.err != nil {
		return
	}
	in := make([]*variable, len(n.Inputs))
	for i, name := range n.Inputs {
		if name != "" {
			in[i] = l.use(s, name)
		}
	}
	if f := l.model.Functions[n.Callee()]; f != nil {
		l.inline(s, &n, f, in)
	} else {
		l.apply(s, &n, in)
	}
}

// resolve replaces references to the attributes of a function's caller.
func (s *scope) resolve(attributes map[string]*proto.Attribute) map[string]*proto.Attribute {
	resolved := map[string]*proto.Attribute{}
	for name, a := range attributes {
		if a.Reference != "" {
			a = s.attributes[a.Reference]
		}
		if a != nil {
			resolved[name] = a
		}
	}
	return resolved
}

func (l *linker) inline(caller *scope, n *proto.Node, f *proto.Function, in []*variable) {
	if len(in) > len(f.Inputs) || len(n.Outputs) > len(f.Outputs) {
		l.fail("a call of %s has too many inputs or outputs", n.Callee())
		return
	}
	l.counted.operands += len(f.Inputs) + len(f.Defaults) + len(f.Nodes) + len(f.Opsets)
	s := &scope{block: caller.block, names: map[string]*variable{}, opsets: f.Opsets, attributes: maps.Clone(f.Defaults)}
	maps.Copy(s.attributes, n.Attributes)
	for i, name := range f.Inputs {
		if s.names[name] = nil; i < len(in) {
			s.names[name] = in[i]
		}
	}
	l.nodes(s, f.Nodes)
	for i, name := range n.Outputs {
		if name != "" {
			l.bind(caller, name, l.use(s, f.Outputs[i]))
		}
	}
}

func (l *linker) apply(s *scope, p *proto.Node, in []*variable) {
	for len(p.Outputs) > 0 && p.Outputs[len(p.Outputs)-1] == "" && p.Op != "Split" {
		p.Outputs = p.Outputs[:len(p.Outputs)-1]
	}
	n := &node{
		Node: &ops.Node{Op: ops.Lookup(p), Label: p.String(), Opset: s.opsets[p.Domain], Attributes: p.Attributes, Outputs: len(p.Outputs)},
		in:   in, own: len(in), out: make([]*variable, len(p.Outputs)), bodies: map[string]*block{},
	}
	l.ops[p.Callee()]++
	switch {
	case n.Op == nil:
		l.lack("%s", p.Callee())
	case p.Domain == "" && (n.Opset < 1 || n.Opset > ops.MaxOpset):
		l.lack("opset %d (the newest known is %d)", n.Opset, ops.MaxOpset)
	default:
		for _, lack := range n.Op.Lacks(p, n.Opset) {
			l.lacks[lack] = true
		}
	}
	for name, a := range p.Attributes {
		if a.Graph != nil && l.err == nil {
			l.counted.operands += len(a.Graph.Initializers) + len(a.Graph.Inputs) + len(a.Graph.Outputs) + len(a.Graph.Nodes)
			n.bodies[name], _ = l.graph(a.Graph, s)
			n.in = slices.AppendSeq(n.in, maps.Keys(n.bodies[name].captured))
		}
	}
	for i, name := range p.Outputs {
		if name != "" {
			n.out[i] = l.define(s, name)
		}
	}
	if len(l.lacks) > 0 || l.err != nil {
		return
	}
	if n.Op.Role == ops.Random {
		n.in = append(n.in, l.seed(s.block, p))
	}
	if n.Op.Role == ops.Control || !l.fold(n) {
		s.block.nodes = append(s.block.nodes, n)
	}
}

// seed starts a random node's sequence of seeds.
func (l *linker) seed(b *block, p *proto.Node) *variable {
	v := l.variable(b, "seed")
	v.seed = new(atomic.Int32)
	if v.seed.Store(rand.Int32()); p.Attributes["seed"] != nil && len(p.Attributes["seed"].Floats) > 0 {
		v.seed.Store(int32(math.Float32bits(p.Attributes["seed"].Floats[0])))
	}
	return v
}

// fold computes a node of constants once, for the programs of all shapes to share. A
// node that fails is left to fail in a run, since it may be in a branch that none takes.
func (l *linker) fold(n *node) bool {
	in := make([]*ops.Value, len(n.in))
	for i, v := range n.in {
		if v != nil {
			if in[i] = v.constant; in[i] == nil {
				return false
			}
		}
	}
	l.folder.Graph, l.folder.Checks = graph.New(), nil
	out, err := l.folder.Apply(n.Node, in)
	if err != nil || len(l.folder.Checks) > 0 || slices.ContainsFunc(out, func(v *ops.Value) bool { return v.Source == nil }) {
		return false
	}
	for i, v := range n.out {
		if v != nil {
			v.constant = out[i]
		}
	}
	return true
}
