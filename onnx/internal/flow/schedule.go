package flow

import (
	"slices"

	"github.com/heddle/heddle/onnx/internal/ops"
)

// A step is a [stage], or a node that runs between two.
type step interface{ run(*run) error }

// A schedule decides where a block is cut.
type schedule struct {
	producers map[*variable]*node
	between   map[*node]bool     // runs on the host, between stages
	derived   map[*variable]bool // follows from shapes, constants and what is read anyway
	read      map[*variable]bool // a translation needs its elements
	folded    map[*node]bool     // its results are read, and are computed as its stage is built
	levels    map[*node]int      // the stage that it is in, or that it comes before
}

// schedule sets the block's steps, and returns those that are stages.
func (b *block) schedule() (stages []*stage) {
	s := schedule{map[*variable]*node{}, map[*node]bool{}, map[*variable]bool{}, map[*variable]bool{}, map[*node]bool{}, map[*node]int{}}
	nodes, last := b.needed(), 0
	for _, n := range nodes {
		s.classify(n)
	}
	for _, n := range nodes {
		for i, v := range n.in {
			s.levels[n] = max(s.levels[n], s.available(n, i, v))
		}
		last = max(last, s.levels[n])
	}

	before, all := make([][]step, last+1), make([]stage, last+1)
	staged := map[*variable]*stage{}
	for _, n := range nodes {
		if level := s.levels[n]; s.between[n] {
			before[level] = append(before[level], n)
		} else {
			all[level].nodes = append(all[level].nodes, n)
			for _, v := range n.out {
				staged[v] = &all[level]
			}
		}
	}
	type crossing struct {
		*variable
		*stage
	}
	crosses := map[crossing]bool{}
	cross := func(v *variable, st *stage, list *[]*variable) {
		if !crosses[crossing{v, st}] {
			crosses[crossing{v, st}], *list = true, append(*list, v)
		}
	}
	use := func(v *variable, user *stage) {
		maker := staged[v]
		if v == nil || v.constant != nil || maker == user {
			return
		}
		if maker != nil {
			cross(v, maker, &maker.outputs)
		}
		if user != nil && s.read[v] {
			cross(v, user, &user.read)
		} else if user != nil {
			cross(v, user, &user.inputs)
		}
	}
	for _, n := range nodes {
		for _, v := range n.in {
			if s.between[n] {
				use(v, nil)
			} else {
				use(v, &all[s.levels[n]])
			}
		}
	}
	for _, v := range b.outputs {
		use(v, nil)
	}
	for level := range all {
		if b.steps = append(b.steps, before[level]...); len(all[level].nodes) > 0 {
			b.steps, stages = append(b.steps, &all[level]), append(stages, &all[level])
		}
	}
	return stages
}

// needed returns the nodes that the outputs depend on.
func (b *block) needed() (nodes []*node) {
	used := map[*variable]bool{}
	for _, v := range b.outputs {
		used[v] = true
	}
	for _, n := range slices.Backward(b.nodes) {
		if slices.ContainsFunc(n.out, func(v *variable) bool { return v != nil && used[v] }) {
			nodes = append(nodes, n)
			for _, v := range n.in {
				used[v] = true
			}
		}
	}
	slices.Reverse(nodes)
	return nodes
}

func (s schedule) classify(n *node) {
	unknown := func(v *variable) bool { return v != nil && v.constant == nil && !s.derived[v] && !s.read[v] }
	s.between[n] = n.Op.Role == ops.Control || n.Op.Role == ops.Host && slices.ContainsFunc(n.in, unknown)
	for i, v := range n.in {
		if !s.between[n] && n.Op.Reads(i) {
			s.demand(v)
		}
	}
	derived := !s.between[n] && (n.Op.Role == ops.Measure || !slices.ContainsFunc(n.in, unknown))
	for _, v := range n.out {
		if v != nil {
			s.producers[v], s.derived[v] = n, derived
		}
	}
}

// demand marks a variable as read. If it can be computed from others as a stage is
// built, those are read too; otherwise the block is cut after it.
func (s schedule) demand(first *variable) {
	for queue := []*variable{first}; len(queue) > 0; queue = queue[1:] {
		v := queue[0]
		if v == nil || s.read[v] {
			continue
		}
		s.read[v] = true
		if n := s.producers[v]; n != nil && (s.derived[v] || n.Op.Role == ops.Arithmetic) {
			if s.folded[n] = true; n.Op.Role != ops.Measure {
				queue = append(queue, n.in...)
			}
		}
	}
}

// available returns the first level at which a node can have one of its inputs.
func (s schedule) available(n *node, input int, v *variable) int {
	maker := s.producers[v]
	if maker == nil {
		return 0
	}
	reads := n.Op.Reads(input) || s.folded[n] && n.Op.Role != ops.Measure
	if !s.between[maker] && (s.between[n] || reads && !s.folded[maker]) {
		return s.levels[maker] + 1
	}
	return s.levels[maker]
}
