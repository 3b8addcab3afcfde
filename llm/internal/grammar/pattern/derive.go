package pattern

import (
	"cmp"
	"encoding/binary"
	"slices"
)

// A term is what the rest of a text must satisfy: a list of nodes to match in
// turn, or a Boolean function of terms. Equal terms are one pointer.
type term struct {
	list
	id   int
	op   operator
	subs []*term
	// shape is the same list without its upper limits on repeats.
	shape *term
}

type list struct {
	head     *node
	min, max int // the repeats of head that are left
	tail     *term
}

type operator uint8

const (
	isList operator = iota
	or
	and
	not
)

// Every text satisfies always, which also ends each list: a pattern need not reach the text's end.
var always, never = &term{id: -1, op: and}, &term{id: -2, op: or}

// push returns the term for n and then tail.
func (c *compiler) push(n *node, tail *term) *term { return c.list(list{n, n.min, n.max, tail}) }

func (c *compiler) list(l list) *term {
	if t := c.lists[l]; t != nil {
		return t
	}
	c.spend(4)
	t := l.tail
	if l.head.kind == concatenation {
		for _, sub := range slices.Backward(l.head.subs) {
			t = c.push(sub, t)
		}
	} else {
		c.terms++
		t = &term{list: l, id: c.terms}
		t.shape = t
		if shape := (list{l.head, l.min, unbounded, cmp.Or(l.tail.shape, l.tail)}); shape != l {
			t.shape = c.list(shape)
		}
	}
	c.lists[l] = t
	return t
}

// covers reports whether t is u with as many repeats left, or more. Dropping such
// a u keeps a pattern like (.{1,80}\n?){1,10} from having a state for every set of counts.
func (t *term) covers(u *term) bool {
	for t != u && t.max >= u.max {
		t, u = t.tail, u.tail
	}
	return t == u
}

// combine applies an operator, in a normal form, so that a pattern has few derivatives.
func (c *compiler) combine(op operator, operands ...*term) *term {
	var subs []*term
	for _, t := range operands {
		switch {
		case op == not && t == always, op == and && t == never:
			return never
		case op == not && t == never, op == or && t == always:
			return always
		case op != not && t.op == op:
			subs = append(subs, t.subs...)
		default:
			subs = append(subs, t)
		}
	}
	c.spend(len(subs))
	slices.SortFunc(subs, func(a, b *term) int { return cmp.Compare(a.id, b.id) })
	if subs = slices.Compact(subs); op == or && len(subs) > 1 {
		subs = c.dropCovered(subs)
	}
	switch {
	case op == or && len(subs) == 0:
		return never
	case op == and && len(subs) == 0:
		return always
	case op != not && len(subs) == 1:
		return subs[0]
	}
	key := []byte{byte(op)}
	for _, t := range subs {
		key = binary.AppendUvarint(key, uint64(t.id))
	}
	if c.functions[string(key)] == nil {
		c.terms++
		c.functions[string(key)] = &term{id: c.terms, op: op, subs: subs}
	}
	return c.functions[string(key)]
}

func (c *compiler) dropCovered(terms []*term) []*term {
	alike := map[*term][]*term{}
	for _, t := range terms {
		alike[t.shape] = append(alike[t.shape], t)
	}
	return slices.DeleteFunc(terms, func(u *term) bool {
		return u.shape != nil && slices.ContainsFunc(alike[u.shape], func(t *term) bool {
			c.spend(1)
			return t != u && t.covers(u)
		})
	})
}

// An input is the next letter of a text, or its end, and what stands on either side of that position.
type input struct {
	letter        int
	before, after context
}

// derive returns Brzozowski's derivative: what must follow the input in a text that
// satisfies t. At the end of the text that is always or never. The term loop, if any,
// follows the repetition under way, which may not be empty.
func (c *compiler) derive(t *term, in input, loop *term) *term {
	c.spend(1)
	switch {
	case t == loop:
		return never
	case t == always || t == never:
		return t
	case t.op != isList:
		subs := make([]*term, len(t.subs))
		for i, sub := range t.subs {
			if subs[i] = c.derive(sub, in, nil); t.op == and && subs[i] == never {
				return never
			}
		}
		return c.combine(t.op, subs...)
	}
	var ways []*term
	try := func(t, loop *term) {
		if next := c.derive(t, in, loop); next != never {
			ways = append(ways, next)
		}
	}
	switch n := t.head; n.kind {
	case character:
		if in.after != edgeOfText && n.class.letters[in.letter] {
			return t.tail
		}
	case assertion:
		if n.holds(in.before, in.after) {
			try(t.tail, loop)
		}
	case lookahead, negativeLookahead:
		ahead := c.derive(c.push(n.subs[0], always), in, nil)
		if n.kind == negativeLookahead {
			ahead = c.combine(not, ahead)
		}
		return c.combine(and, ahead, c.derive(t.tail, in, loop))
	case alternation:
		for _, sub := range n.subs {
			try(c.push(sub, t.tail), loop)
		}
	case repeat:
		if t.min == 0 {
			try(t.tail, loop)
		}
		if t.max > 0 {
			again := t.list
			if again.min = max(t.min-1, 0); t.max != unbounded {
				again.max--
			}
			next := c.list(again)
			if t.min == 0 {
				loop = next
			}
			try(c.push(n.subs[0], next), loop)
		}
	}
	if len(ways) == 1 {
		return ways[0]
	}
	return c.combine(or, ways...)
}
