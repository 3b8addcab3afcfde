package shard

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// A Result is a program in which each node is for one device. An operand may
// come from another device, and some nodes may be needless.
type Result struct {
	Program *op.Program
	Devices map[*op.Node]backend.Device
	Teams   map[*op.Node][]*op.Node // for an AllReduce, that of each member
	Outputs map[*op.Value]*op.Value // what stands for each of the original outputs
	Caches  map[*op.Value]*op.Value // the original of each opaque state that is one device's part
}

type sharder struct {
	Result
	uses        map[*op.Value]int
	routing     map[*op.Value]bool // the scores and the indices of a TopK
	neededWhole map[*op.Value]bool // by every device, as far as one of its uses goes
	shardings   map[*op.Value]sharding
	parts       map[*op.Value][]*op.Value // by rank; nil for a device whose part is empty
	wholes      map[*op.Value][]*op.Value // by rank, once they are needed
	nestings    []nesting
	flat        bool // no axis may have sections
	err         error
}

// Rewrite divides each node among its group.
func Rewrite(p *op.Program, groups map[*op.Node]*Group) (Result, error) {
	return rewrite(p, groups, false)
}

func rewrite(p *op.Program, groups map[*op.Node]*Group, flat bool) (Result, error) {
	s := &sharder{
		Result: Result{
			Program: &op.Program{Dims: p.Dims, Inputs: p.Inputs, Precision: p.Precision, BatchDependent: p.BatchDependent},
			Devices: map[*op.Node]backend.Device{}, Teams: map[*op.Node][]*op.Node{},
			Outputs: map[*op.Value]*op.Value{}, Caches: map[*op.Value]*op.Value{},
		},
		uses: map[*op.Value]int{}, routing: map[*op.Value]bool{}, shardings: map[*op.Value]sharding{},
		parts: map[*op.Value][]*op.Value{}, wholes: map[*op.Value][]*op.Value{}, neededWhole: map[*op.Value]bool{}, flat: flat,
	}
	for _, v := range p.Outputs {
		s.uses[v]++
	}
	for _, n := range slices.Backward(p.Nodes) {
		for _, v := range n.In {
			s.uses[v]++
		}
		switch s.noteWholes(n); n.Op.(type) {
		case op.TopK, op.Route:
			s.routing[n.In[0]], s.routing[n.Out[1]] = true, true
		case op.Map: // such as a router's bias or sigmoid
			s.routing[n.In[0]] = s.routing[n.In[0]] || s.routing[n.Out[0]]
		}
	}

	methods := make([]method, len(p.Nodes))
	for i, n := range p.Nodes {
		for _, v := range n.In {
			if held, ok := s.shardings[v]; ok && op.IsOpaque(v) && held.group != groups[n] {
				return Result{}, fmt.Errorf("%v is placed apart from the state's other uses", n)
			}
		}
		methods[i] = s.decide(n, groups[n])
	}
	if !s.settleNestings() {
		return rewrite(p, groups, true)
	}
	for _, v := range p.States {
		s.addState(v)
	}
	for i, n := range p.Nodes {
		s.emit(n, groups[n], methods[i])
	}
	for _, v := range p.Outputs {
		s.Outputs[v] = s.whole(v, s.shardings[v].group, 0)
		if !slices.Contains(s.Program.Outputs, s.Outputs[v]) {
			s.Program.Outputs = append(s.Program.Outputs, s.Outputs[v])
		}
	}
	return s.Result, s.err
}

// addState gives each device its own part, or copy, of an opaque state.
func (s *sharder) addState(v *op.Value) {
	held := s.shardings[v]
	if held.group == nil || len(held.group.Devices) == 1 {
		s.Program.States = append(s.Program.States, v)
		return
	}
	s.parts[v] = make([]*op.Value, len(held.group.Devices))
	for rank := range s.parts[v] {
		if shape := held.shape(v, rank); shape.Elements() > 0 {
			part := &op.Value{Type: v.Type, Shape: shape, Opaque: true}
			part.State = part
			s.parts[v][rank], s.Caches[part] = part, v
			s.Program.States = append(s.Program.States, part)
		}
	}
}

// shape returns that of a device's part of v.
func (held sharding) shape(v *op.Value, rank int) tensor.Shape {
	shape := slices.Clone(v.Shape)
	if held.axis >= 0 {
		start, end := held.group.bounds(held.cut, shape[held.axis], rank)
		shape[held.axis] = (end - start) * held.cut.sections()
	}
	return shape
}

func (s *sharder) emit(n *op.Node, g *Group, m method) {
	if m.kind == once {
		s.append(g, 0, &op.Node{Op: n.Op, In: s.operands(n, g, m, 0), Out: n.Out})
		return
	}
	if m.kind == normalized {
		s.normalize(n, g, m.cut)
		return
	}
	for _, v := range n.Out {
		s.parts[v] = make([]*op.Value, len(g.Devices))
	}
	for rank := range g.Devices {
		for i, part := range s.emitPart(n, g, m, rank) {
			if s.parts[n.Out[i]][rank] = part; part != nil {
				part.Origin = n.Out[i].Origin
			}
		}
	}
}

// emitPart adds one device's share of a node, if it has any.
func (s *sharder) emitPart(n *op.Node, g *Group, m method, rank int) []*op.Value {
	if m.cut != nil {
		if start, end := g.bounds(m.cut, m.cut.root().units, rank); start == end {
			return nil
		}
	}
	o := n.Op
	switch m.kind {
	case lookedUp:
		return []*op.Value{s.lookUp(n, g, m.cut, rank)}
	case addedTo:
		i := s.term(n, g)
		terms := s.parts[n.In[i]]
		if other := n.In[1-i]; s.isTerm(other, n.Out[0], g) {
			if terms[rank] == nil || s.parts[other][rank] == nil {
				return []*op.Value{cmp.Or(terms[rank], s.parts[other][rank])}
			}
			return s.apply(g, rank, o, terms[rank], s.parts[other][rank])
		}
		if terms[rank] == nil || terms[rank] != cmp.Or(terms...) {
			return terms[rank : rank+1]
		}
		return s.apply(g, rank, o, terms[rank], s.whole(n.In[1-i], g, rank))
	}
	if _, ok := o.(op.Reshape); ok {
		o = op.Reshape{Shape: s.shardings[n.Out[0]].shape(n.Out[0], rank)}
	}
	return s.apply(g, rank, o, s.operands(n, g, m, rank)...)
}

func (s *sharder) operands(n *op.Node, g *Group, m method, rank int) []*op.Value {
	in := make([]*op.Value, len(n.In))
	for i, v := range n.In {
		if m.kind == divided && m.split.In[i] != op.Whole {
			in[i] = s.part(v, sharding{g, m.split.In[i], m.cuts[i]}, rank)
		} else {
			in[i] = s.whole(v, g, rank)
		}
	}
	return in
}

// normalize emits an RMSNorm in which each device keeps its part of the rows.
func (s *sharder) normalize(n *op.Node, g *Group, c *cut) {
	x, last := n.In[0], len(n.In[0].Shape)-1
	do := func(rank int, f op.Func, in ...*op.Value) *op.Value {
		return s.apply(g, rank, op.Map{Func: f}, in...)[0]
	}
	scalar := func(x float32) *op.Value { return derive.Weight(derive.Scalar(math.Float32bits(x))) }
	squares, results := make([]*op.Value, len(g.Devices)), make([]*op.Value, len(g.Devices))
	for rank, part := range s.parts[x] {
		if part != nil {
			squares[rank] = s.apply(g, rank, op.Reduce{Kind: op.ReduceSum, Axis: last}, do(rank, op.Mul, part, part))[0]
		}
	}
	totals := s.assemble(cmp.Or(squares...), sharding{g, op.Summed, c}, squares)
	for rank, part := range s.parts[x] {
		if part != nil {
			total := s.apply(g, rank, op.Reshape{Shape: append(slices.Clone(x.Shape[:last]), 1)}, totals[rank])[0]
			mean := do(rank, op.Add, do(rank, op.Mul, total, scalar(1/float32(x.Shape[last]))), scalar(n.Op.(op.RMSNorm).Epsilon))
			results[rank] = do(rank, op.Mul, do(rank, op.Div, part, do(rank, op.Sqrt, mean)), s.part(n.In[1], sharding{g, 0, c}, rank))
		}
	}
	s.parts[n.Out[0]] = results
}

// lookUp gives the embeddings that are among a device's rows, and zeros for the
// rest. The first and last devices leave an index outside the table as it is, to fail.
func (s *sharder) lookUp(n *op.Node, g *Group, c *cut, rank int) *op.Value {
	do := func(f op.Func, in ...*op.Value) *op.Value { return s.apply(g, rank, op.Map{Func: f}, in...)[0] }
	integer := func(x int) *op.Value {
		t, _ := tensor.New([]int32{int32(x)})
		return derive.Weight(t)
	}
	rows := n.In[0].Shape[0]
	start, end := g.bounds(c, rows, rank)
	index := s.whole(n.In[1], g, rank)
	own := s.whole(n.In[1], g, rank)
	if start > 0 {
		own = do(op.Max, own, integer(start))
	}
	if end < rows {
		own = do(op.Min, own, integer(end-1))
	}
	local := do(op.Sub, own, integer(start))
	found := s.apply(g, rank, n.Op, s.part(n.In[0], sharding{g, 0, c}, rank), local)[0]
	mine := do(op.Equal, do(op.Add, local, integer(start)), index)
	mine = s.apply(g, rank, op.Reshape{Shape: append(slices.Clone(index.Shape), 1)}, mine)[0]
	return do(op.Where, mine, found, derive.Weight(derive.Scalar(0)))
}

// part returns a device's part of v, as the sharding wants it.
func (s *sharder) part(v *op.Value, want sharding, rank int) *op.Value {
	if held := s.shardings[v]; held.group == want.group && held.axis == want.axis {
		return s.parts[v][rank]
	}
	start, end := want.group.bounds(want.cut, v.Shape[want.axis], rank)
	axis, sections, shape := want.axis, want.cut.sections(), want.shape(v, rank)
	do := func(o op.Op, in *op.Value) *op.Value { return s.apply(want.group, rank, o, in)[0] }
	switch {
	case v.Source != nil && sections == 1:
		return derive.WeightFrom(v, derive.Sliced{Source: v.Source, Axis: axis, Start: start, End: end})
	case v.Source != nil:
		source := derive.Reshape(v.Source, inSections(v.Shape, axis, sections))
		return derive.WeightFrom(v, derive.Reshape(derive.Sliced{Source: source, Axis: axis + 1, Start: start, End: end}, shape))
	case sections == 1:
		return do(op.Slice{Axis: axis, Start: start, End: end}, s.whole(v, want.group, rank))
	}
	whole := do(op.Reshape{Shape: inSections(v.Shape, axis, sections)}, s.whole(v, want.group, rank))
	return do(op.Reshape{Shape: shape}, do(op.Slice{Axis: axis + 1, Start: start, End: end}, whole))
}

// inSections returns a shape in which an axis has become two: of sections, and within them.
func inSections(shape tensor.Shape, axis, sections int) tensor.Shape {
	return slices.Replace(slices.Clone(shape), axis, axis+1, sections, shape[axis]/sections)
}

// whole returns all of v, for a device of the group g.
func (s *sharder) whole(v *op.Value, g *Group, rank int) *op.Value {
	held, parts := s.shardings[v], s.parts[v]
	switch {
	case v.Source != nil:
		return derive.WeightFrom(v, v.Source)
	case parts == nil:
		return v
	case held.group != g:
		rank = 0
	}
	if held.axis == op.Whole {
		return parts[rank]
	}
	if s.wholes[v] == nil {
		s.wholes[v] = s.assemble(v, held, parts)
	}
	return s.wholes[v][rank]
}

// assemble makes a value whole on every device of its group.
func (s *sharder) assemble(v *op.Value, held sharding, parts []*op.Value) []*op.Value {
	g := held.group
	wholes := make([]*op.Value, len(parts))
	present := func(parts ...*op.Value) []*op.Value {
		return slices.DeleteFunc(slices.Clone(parts), func(v *op.Value) bool { return v == nil })
	}
	teamer, ok := g.Devices[0].(backend.Teamer)
	teams := held.axis == op.Summed && ok && teamer.CanTeam(g.Devices)
	team := make([]*op.Node, len(parts))
	for rank := range wholes {
		switch all := present(parts...); {
		case teams:
			wholes[rank] = &op.Value{Type: v.Type, Shape: v.Shape, Dim: v.Dim}
			team[rank] = &op.Node{Op: op.AllReduce{}, In: present(parts[rank]), Out: wholes[rank : rank+1]}
			s.append(g, rank, team[rank])
			s.Teams[team[rank]] = team
		case held.axis == op.Summed:
			wholes[rank] = all[0]
			for _, term := range all[1:] {
				wholes[rank] = s.apply(g, rank, op.Map{Func: op.Add}, wholes[rank], term)[0]
			}
		case held.cut.sections() > 1:
			for i, part := range all {
				all[i] = s.apply(g, rank, op.Reshape{Shape: inSections(part.Shape, held.axis, held.cut.sections())}, part)[0]
			}
			wholes[rank] = s.apply(g, rank, op.Reshape{Shape: v.Shape}, s.apply(g, rank, op.Concat{Axis: held.axis + 1}, all...)...)[0]
		default:
			wholes[rank] = s.apply(g, rank, op.Concat{Axis: held.axis}, all...)[0]
		}
	}
	return wholes
}

// apply adds a node. If that fails, which is this package's fault, the error is
// kept and the first operand stands in for the results.
func (s *sharder) apply(g *Group, rank int, o op.Op, in ...*op.Value) []*op.Value {
	n, err := op.NewNode(o, in...)
	if err != nil {
		s.err = cmp.Or(s.err, fmt.Errorf("split %w", err))
		return in[:1]
	}
	s.append(g, rank, n)
	return n.Out
}

func (s *sharder) append(g *Group, rank int, n *op.Node) {
	s.Program.Nodes, s.Devices[n] = append(s.Program.Nodes, n), g.Devices[rank]
}
