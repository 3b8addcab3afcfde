package grammar

import "slices"

// names returns the properties that a conjunction lists or requires, in order, and those that it requires.
func (c *compiler) names(j conjunction) (names, required []string) {
	var listed, tags []string
	for _, s := range j {
		if listed, required = append(listed, s.names...), append(required, s.required...); s.tag != "" {
			tags = append(tags, s.tag)
		}
	}
	for _, tag := range tags {
		if slices.Contains(listed, tag) {
			required = append(required, tag)
		}
	}
	seen := map[string]bool{}
	for _, name := range append(listed, required...) {
		if c.spend(1 + len(name)/4); !seen[name] {
			seen[name], names = true, append(names, name)
		}
	}
	return names, required
}

// property returns the schemas of the member with this name.
func (c *compiler) property(j conjunction, name string) (schemas []*schema) {
	for _, s := range j {
		before := len(schemas)
		if named := s.properties[name]; named != nil {
			schemas = append(schemas, named)
		}
		for _, p := range s.byPattern {
			if c.dfa([]string{p.pattern}).Matches(name) {
				schemas = append(schemas, p.value)
			}
		}
		if len(schemas) == before {
			schemas = append(schemas, s.additional)
		}
	}
	return schemas
}

func (c *compiler) object(n *Notation, j conjunction) *Rule {
	count, listsNone, takesOthers := anyCount, false, false
	for _, s := range j {
		count = count.intersect(s.members)
		listsNone, takesOthers = listsNone || s.properties != nil, takesOthers || s.additional != nil || s.byPattern != nil
	}
	names, required := c.names(j)
	switch {
	case count.min > count.max:
		return nil
	case names == nil && (!listsNone || takesOthers):
		return n.object(c.dictionary(n, j, count), count.min == 0)
	case count.min > len(names):
		return nil
	}
	n.order(names)
	isRequired, allowsName := setOf(required), c.nameChecker(j)
	// From the last property back, rest[k] matches the remaining ones once k have been written.
	// Without an upper limit, the last entry serves for any greater k too.
	limited, top := count.max < len(names), max(count.min, 1)
	if limited {
		top = count.max
	}
	rest := make([]*Rule, top+1)
	for k := max(count.min, 1); k <= top; k++ {
		rest[k] = empty
	}
	for _, name := range slices.Backward(names) {
		c.spend(top)
		var member *Rule
		if allowsName(name) {
			member = Sequence(n.key(name), c.compile(n.within(), c.property(j, name)...))
		}
		for k := range rest {
			var written *Rule
			if k < top || !limited {
				written = Sequence(member, rest[min(k+1, top)])
			}
			if k > 0 {
				written = Sequence(n.comma, written)
			}
			if isRequired[name] {
				rest[k] = written
			} else {
				rest[k] = Choice(written, rest[k])
			}
		}
	}
	return n.object(rest[0], len(required) == 0 && count.min == 0)
}

func keysOf(s *schema) *schema { return s.keys }

// nameChecker returns a function that reports whether propertyNames allows a name.
func (c *compiler) nameChecker(j conjunction) func(name any) bool {
	keys := c.conjoin(j.each(keysOf)...)
	if len(keys) == 0 {
		return func(any) bool { return true }
	}
	return c.checker(c.compile(JSON, keys...))
}

// dictionary matches one or more members of an object whose schema names none.
func (c *compiler) dictionary(n *Notation, j conjunction, count span) *Rule {
	if n.isCanonical() {
		count.max = min(count.max, 1) // more could come in any order
	}
	if count.max < max(count.min, 1) {
		return nil
	}
	var patterns []string
	for _, s := range j {
		for _, p := range s.byPattern {
			patterns = append(patterns, p.pattern)
		}
	}
	keys, additional := j.each(keysOf), j.each(func(s *schema) *schema { return s.additional })
	if patterns == nil {
		return c.members(n, keys, additional, count)
	}
	// A name matches just one of the patterns, or none if the schema says what such a member holds.
	var members []*Rule
	for chosen := range len(patterns) + 1 {
		key := c.reader.newSchema(c.at.path)
		for i, p := range patterns {
			if i != chosen {
				p = `^(?![^]*(?:` + p + `))`
			}
			key.patterns = append(key.patterns, p)
		}
		values, i := slices.Clone(additional), 0
		for owner, s := range j {
			for _, p := range s.byPattern {
				if i == chosen {
					values[owner] = p.value
				}
				i++
			}
		}
		if len(c.conjoin(values...)) > 0 {
			each := span{1, 1}
			if count.min > 1 { // only names of one kind can be kept distinct
				each = count
			}
			members = append(members, c.members(n, append(slices.Clip(keys), key), values, each))
		}
	}
	if count.min > 1 {
		return Choice(members...)
	}
	return n.list(Choice(members...), count)
}

// members matches one or more members, whose names satisfy keys and whose values satisfy values.
func (c *compiler) members(n *Notation, keys, values []*schema, count span) *Rule {
	value, j := c.compile(n.within(), values...), c.conjoin(keys...)
	if count.min <= 1 && !slices.ContainsFunc(j, (*schema).constrainsStrings) {
		return n.list(Sequence(n.anyKey(), value), count)
	}
	// A name is a string less its quotes, and a word in the notations that have none.
	text := c.reader.newSchema(c.at.path)
	if text.types = typeString; !n.hasJSONKeys() {
		text.patterns = []string{wordPattern}
	}
	name := Sequence(Literal(n.keyOpen), c.compile(bare, append(j, text)...))
	if count.min <= 1 && c.values(j) == nil {
		return n.list(Sequence(name, n.keyClose, value), count)
	}
	return c.set(name, Sequence(n.keyClose, value), n.comma, count)
}

func (s *schema) constrainsStrings() bool {
	return s.types&typeString == 0 || s.values != nil || s.choices != nil || s.length != anyCount || s.patterns != nil || s.format != ""
}
