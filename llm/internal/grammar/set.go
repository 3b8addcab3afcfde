package grammar

import "slices"

// No grammar can say that a list's items differ, so the rule for the rest of such a list is made
// as each item ends: it is the same list, over the texts that are left.

// set matches one or more items whose texts all differ. Each is followed by after.
func (c *compiler) set(item, after, comma *Rule, count span) *Rule {
	if after == nil || count.min > 1 && !c.hasTexts(item, count.min) {
		return nil
	}
	return distinct(item, after, comma, count)
}

func distinct(item, after, comma *Rule, count span) *Rule {
	if item == nil {
		return nil
	}
	then := func(a *automaton, text []byte) *Rule {
		var rest *Rule
		if count.max > 1 {
			rest = Sequence(comma, distinct(a.without(item, text), after, comma, count.after(1)))
		}
		if count.min <= 1 {
			rest = Optional(rest)
		}
		return Sequence(after, rest)
	}
	return &Rule{kind: ruleCapture, parts: []*Rule{item, {kind: ruleCaptured, then: then}}}
}

// hasTexts reports whether a rule matches at least n texts.
func (c *compiler) hasTexts(rule *Rule, n int) bool {
	type prefix struct {
		state int32
		text  []byte
	}
	// Each prefix can be completed, and none in the queue begins another.
	a, start := newAutomaton(rule)
	for queue := []prefix{{start, nil}}; start != dead && len(queue) > 0; queue = queue[1:] {
		if len(queue) >= n {
			return true
		}
		p := queue[0]
		if a.states[p.state].complete {
			n--
		}
		for b := range 256 {
			text := append(p.text, byte(b))
			if to := a.step(p.state, text); to != dead {
				queue = append(queue, prefix{to, slices.Clone(text)})
				c.spend(1 + len(text)/64)
			}
		}
		c.spend(1 + a.work/frameWork)
		a.work = 0
	}
	return n <= 0
}

// without returns a rule for all the texts of item but one.
func (a *automaton) without(item *Rule, text []byte) *Rule {
	if a.items == nil || len(a.items.states) >= maxStates {
		a.items, _ = newAutomaton(nil)
		a.starts = map[*Rule]int32{}
	}
	if a.starts[item] == unknown {
		a.starts[item] = a.items.start(item)
	}
	path := append(make([]int32, 0, len(text)+1), a.starts[item])
	for i := range text {
		path = append(path, a.items.step(path[i], text[:i+1]))
	}
	a.work, a.items.work = a.work+a.items.work+len(text)/16, 0
	return exclusion{a.items.states, path, string(text)}.from(0)
}

// An exclusion is a text to leave out, and the state after each of its prefixes.
type exclusion struct {
	states []state
	path   []int32
	text   string
}

// from matches the other texts that share the first start bytes, from there on. Most tokens that
// could end an item are not chosen, so the rule is built only as far as it is followed.
func (e exclusion) from(start int) *Rule {
	for i := start; i <= len(e.text); i++ {
		s := e.states[e.path[i]]
		var ends, parts *Rule
		var taken byteSet
		if i < len(e.text) {
			if taken.add(e.text[i]); s.complete {
				ends = empty
			}
		}
		if slices.ContainsFunc(s.threads, func(f *frame) bool { return f.rule.bytes.minus(taken) != byteSet{} }) {
			parts = &Rule{kind: ruleResume, threads: s.threads, bytes: taken, min: i}
		}
		if ends == nil && parts == nil {
			continue
		}
		return Sequence(Literal(e.text[start:i]), &Rule{kind: ruleDeferred, then: func(*automaton, []byte) *Rule {
			if i == len(e.text) {
				return parts
			}
			return Choice(ends, parts, Sequence(singleByte[e.text[i]], e.from(i+1)))
		}})
	}
	return nil
}

// expandSet expands the frames that only sets have. That of a ruleCaptured is at the offset
// where the capture began.
func (a *automaton) expandSet(f *frame, text []byte) {
	switch r := f.rule; r.kind {
	case ruleCapture:
		a.volatile = true
		a.push(r.parts[0], 0, a.frame(r.parts[1], len(text), f.next))
	case ruleCaptured, ruleDeferred:
		a.volatile = a.volatile || r.kind == ruleCaptured
		if rest := r.then(a, text[f.at:]); rest != nil {
			a.push(rest, 0, f.next)
		}
	case ruleResume:
		// The threads end with the item, and count offsets from its start.
		copies := map[*frame]*frame{nil: f.next}
		var graft func(*frame) *frame
		graft = func(g *frame) *frame {
			if _, ok := copies[g]; !ok {
				key := g.frameKey
				if key.next = graft(g.next); g.rule == nil {
					key.other = graft(g.other)
				} else if g.rule.kind == ruleCaptured {
					key.at, a.volatile = key.at+len(text)-r.min, true
				}
				copies[g] = a.intern(key)
			}
			return copies[g]
		}
		for _, thread := range r.threads {
			if bytes := thread.rule.bytes.minus(r.bytes); bytes != (byteSet{}) {
				a.push(&Rule{kind: ruleByte, bytes: bytes}, 0, graft(thread.next))
			}
		}
	}
}
