package grammar

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/heddle/heddle/llm/internal/grammar/pattern"
	"github.com/heddle/heddle/llm/internal/ordered"
)

// The limits on a schema. OpenAI's own are 5,000 properties and 10 levels.
const (
	maxSchemaBytes = 1 << 20
	maxSchemas     = 1 << 15
	maxDepth       = 256 // through references too
	maxPath        = 1 << 11
	// maxEffort bounds compiling, in units of about a rule, since anyOf under allOf multiplies.
	maxEffort = 1 << 20
)

// A Compiler turns JSON Schemas into rules. The zero value is ready to use, and
// all that one compiles shares a limit on effort, as the schemas of a request should.
type Compiler struct {
	effort   int
	automata map[string]pattern.DFA // by their patterns
}

// Value returns a rule whose every text is JSON that satisfies a schema. It does
// not allow every such text: an object has only the properties that the schema
// names, if it names any, and in that order.
func (c *Compiler) Value(data []byte) (*Rule, error) { return c.document(data, JSON, allTypes) }

// Object is Value for what must also be an object, in any notation.
func (c *Compiler) Object(data []byte, n *Notation) (*Rule, error) {
	return c.document(data, n, typeObject)
}

func (c *Compiler) document(data []byte, n *Notation, allowed types) (rule *Rule, err error) {
	if len(data) > maxSchemaBytes {
		return nil, fmt.Errorf("the schema has %d bytes, over the limit of %d", len(data), maxSchemaBytes)
	}
	document, err := ordered.Parse(data)
	if err != nil {
		return nil, fmt.Errorf("schema: %w", err)
	}
	defer catch(&err)
	r := newReader(document, false)
	root := r.read(document, "#")
	one := &compiler{Compiler: c, reader: r, at: root, rules: map[ruleKey]*compiled{}}
	outer := r.newSchema("#")
	outer.types = allowed
	if rule = one.compile(n, root, outer); rule == nil {
		cmp.Or(one.impossible, root).fail("no value that can be generated satisfies it")
	}
	return rule, nil
}

// A conjunction is schemas that must all hold, in order of id. With each it has
// everything in that schema's all.
type conjunction []*schema

// A compiler works on one document.
type compiler struct {
	*Compiler
	reader *reader
	rules  map[ruleKey]*compiled
	depth  int
	// For errors: the schema that is being compiled, and the first that turned out to allow nothing.
	at, impossible *schema
}

type ruleKey struct {
	notation *Notation
	ids      string // of a conjunction
}

type compiled struct {
	rule            *Rule
	done, recursive bool
}

func (c *compiler) spend(effort int) {
	if c.effort += effort; c.effort > maxEffort || c.depth > maxDepth {
		c.at.fail("the schema is too complex")
	}
}

// conjoin returns the conjunction of the schemas that are not nil.
func (c *compiler) conjoin(schemas ...*schema) conjunction {
	set := map[*schema]bool{}
	for pending := slices.Clone(schemas); len(pending) > 0; pending = pending[1:] {
		if c.spend(1); pending[0] != nil && !set[pending[0]] {
			set[pending[0]], pending = true, append(pending, pending[0].all...)
		}
	}
	return slices.SortedFunc(maps.Keys(set), byID)
}

func byID(a, b *schema) int { return cmp.Compare(a.id, b.id) }

func (j conjunction) has(s *schema) bool {
	_, ok := slices.BinarySearchFunc(j, s, byID)
	return ok
}

// each returns one of the keywords' schemas from each member.
func (j conjunction) each(keyword func(*schema) *schema) []*schema {
	schemas := make([]*schema, len(j))
	for i, s := range j {
		schemas[i] = keyword(s)
	}
	return schemas
}

func (j conjunction) types() types {
	set := types(allTypes)
	for _, s := range j {
		set &= s.types
	}
	return set
}

// values returns the values that every enum allows, or nil if there is no enum.
func (c *compiler) values(j conjunction) (values []string) {
	for _, s := range j {
		c.spend(len(s.values))
		if values == nil {
			values = slices.Clone(s.values)
		} else if s.values != nil {
			set := setOf(s.values)
			values = slices.DeleteFunc(values, func(v string) bool { return !set[v] })
		}
	}
	return values
}

func setOf(items []string) map[string]bool {
	set := map[string]bool{}
	for _, item := range items {
		set[item] = true
	}
	return set
}

// compile returns the rule for the values that satisfy all the schemas.
func (c *compiler) compile(n *Notation, schemas ...*schema) *Rule {
	j := c.conjoin(schemas...)
	var ids []byte
	for _, s := range j {
		ids = binary.AppendUvarint(ids, uint64(s.id))
	}
	key := ruleKey{n, string(ids)}
	if known := c.rules[key]; known != nil {
		known.recursive = known.recursive || !known.done
		return known.rule
	}
	entry := &compiled{rule: new(Rule)} // stands in, should the schema refer to itself
	c.rules[key] = entry
	outer := c.at
	if c.depth++; len(j) > 0 {
		c.at = j[0]
	}
	rule := c.choose(n, j)
	if rule == nil && c.impossible == nil && j.types() != 0 {
		c.impossible = c.at
	}
	c.depth, c.at = c.depth-1, outer
	if rule == nil && entry.recursive {
		j[0].fail("it refers to itself, and no value satisfies it")
	}
	entry.rule.parts, entry.rule, entry.done = []*Rule{rule}, rule, true
	return rule
}

// choose takes each way of settling the first anyOf or oneOf that is still open.
func (c *compiler) choose(n *Notation, j conjunction) *Rule {
	i := slices.IndexFunc(j, func(s *schema) bool {
		c.spend(len(s.choices) / 16)
		return s.choices != nil && !slices.ContainsFunc(s.choices, j.has)
	})
	if i < 0 {
		for _, s := range j {
			c.checkExclusive(s, j)
		}
		return c.enumerate(n, j)
	}
	var rules []*Rule
	for _, choice := range j[i].choices {
		rules = append(rules, c.compile(n, append(slices.Clone(j), choice)...))
	}
	return factored(rules)
}

// checkExclusive refuses a oneOf unless the choice that j has made rules out the others.
func (c *compiler) checkExclusive(s *schema, j conjunction) {
	if !s.exclusive {
		return
	}
	made := slices.IndexFunc(s.choices, j.has)
	for i, other := range s.choices {
		if i != made && !c.excludes(j, c.conjoin(other), true) {
			s.fail("oneOf is supported only when its choices differ in type, in their required properties, or in the enum or const of one; use anyOf")
		}
	}
}

// excludes reports whether, plainly, no value that satisfies a satisfies b.
func (c *compiler) excludes(a, b conjunction, lookInside bool) bool {
	common := a.types() & b.types()
	if common == 0 {
		return true
	}
	if values := c.values(slices.Concat(a, b)); values != nil && len(values) == 0 {
		return true
	}
	if !lookInside || common != typeObject {
		return false
	}
	// An object has only the properties that its schema names, if it names any.
	names, required := c.names(a)
	if _, needed := c.names(b); names != nil && c.values(a) == nil && slices.ContainsFunc(needed, func(name string) bool { return !slices.Contains(names, name) }) {
		return true
	}
	return slices.ContainsFunc(required, func(name string) bool {
		return c.excludes(c.conjoin(c.property(a, name)...), c.conjoin(c.property(b, name)...), false)
	})
}

// enumerate keeps those of an enum's values that the other keywords allow.
func (c *compiler) enumerate(n *Notation, j conjunction) *Rule {
	values := c.values(j)
	if values == nil {
		return c.byType(n, j)
	}
	allows := c.checker(c.byType(JSON, j))
	var rules []*Rule
	for _, v := range values {
		if value, _ := ordered.Parse([]byte(v)); allows(value) { // which was just encoded
			rules = append(rules, n.literal(value))
		}
	}
	return factored(rules)
}

// checker returns a function that reports whether a rule in JSON matches a value.
func (c *compiler) checker(rule *Rule) func(value any) bool {
	a, start := newAutomaton(rule)
	return func(value any) bool {
		text := []byte(ordered.Encode(value))
		end := a.advance(start, text, 0)
		ok := a.states[end].complete
		c.spend(len(text)/4 + a.work/stateWork)
		start, a.work = a.compact(start), 0
		return ok
	}
}

func (c *compiler) byType(n *Notation, j conjunction) *Rule {
	var rules []*Rule
	set := j.types()
	if set&typeNull != 0 {
		rules = append(rules, n.constant("null"))
	}
	if set&typeBoolean != 0 {
		rules = append(rules, n.constant("true"), n.constant("false"))
	}
	if set&typeInteger != 0 {
		rules = append(rules, c.number(n, j, set&typeFraction != 0))
	}
	if set&typeArray != 0 {
		rules = append(rules, c.array(n.within(), j))
	}
	if set&typeObject != 0 {
		rules = append(rules, c.object(n, j))
	}
	rule := Choice(rules...)
	if n.after != "" {
		rule = Sequence(Literal(n.before), rule, Literal(n.after))
	}
	if set&typeString != 0 {
		return Choice(rule, c.string(n, j))
	}
	return rule
}

func (c *compiler) array(n *Notation, j conjunction) *Rule {
	count, prefix, unique := anyCount, 0, false
	for _, s := range j {
		count, prefix, unique = count.intersect(s.count), max(prefix, len(s.prefix)), unique || s.unique
	}
	items := n
	item := func(i int) *Rule {
		return c.compile(items, j.each(func(s *schema) *schema {
			if i < len(s.prefix) {
				return s.prefix[i]
			}
			return s.items
		})...)
	}
	switch {
	case count.min > count.max:
		return nil
	case count.max == 0:
		return n.enclosed("[]", nil, true)
	case unique && prefix > 0 && count.max > 1:
		c.at.fail("uniqueItems is not supported with prefixItems")
	case unique && count.max > 1:
		items = n.canonical
		return n.enclosed("[]", c.set(item(0), empty, n.comma, count), count.min == 0)
	}
	fixed := min(max(prefix, 1), count.max) // the first item is apart, having no comma
	rest := Repeat(Sequence(n.comma, item(fixed)), max(0, count.min-fixed), count.after(fixed).max)
	for i := fixed - 1; i > 0; i-- {
		if rest = Sequence(n.comma, item(i), rest); i >= count.min {
			rest = Optional(rest)
		}
	}
	return n.enclosed("[]", Sequence(item(0), rest), count.min == 0)
}
