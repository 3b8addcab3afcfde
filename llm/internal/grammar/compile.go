package grammar

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"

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
type Compiler struct{ effort int }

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
	one := &compiler{Compiler: c, root: r.read(document, "#"), rules: map[ruleKey]*compiled{}}
	outer := r.newSchema("#")
	outer.types = allowed
	if rule = one.compile(n, one.root, outer); rule == nil {
		return nil, errors.New("no value that can be generated satisfies the schema")
	}
	return rule, nil
}

// A conjunction is schemas that must all hold, in order of id. With each it has
// everything in that schema's all.
type conjunction []*schema

// A compiler works on one document.
type compiler struct {
	*Compiler
	root  *schema
	rules map[ruleKey]*compiled
	depth int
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
		c.root.fail("the schema is too complex")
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

func (j conjunction) property(name string) []*schema {
	return j.each(func(s *schema) *schema { return cmp.Or(s.properties[name], s.additional) })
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
	c.depth++
	rule := c.choose(n, j)
	c.depth--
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
	return Choice(rules...)
}

// checkExclusive refuses a oneOf unless the choice that j has made rules out the others.
func (c *compiler) checkExclusive(s *schema, j conjunction) {
	if !s.exclusive {
		return
	}
	made := slices.IndexFunc(s.choices, j.has)
	for i, other := range s.choices {
		if i != made && !c.excludes(j, c.conjoin(other), true) {
			s.fail("oneOf is supported only when its choices differ in type, or in the enum or const of a required property; use anyOf")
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
	return lookInside && common == typeObject && slices.ContainsFunc(a, func(s *schema) bool {
		return slices.ContainsFunc(s.required, func(name string) bool {
			return c.excludes(c.conjoin(a.property(name)...), c.conjoin(b.property(name)...), false)
		})
	})
}

// enumerate keeps those of an enum's values that the other keywords allow.
func (c *compiler) enumerate(n *Notation, j conjunction) *Rule {
	values := c.values(j)
	if values == nil {
		return c.byType(n, j)
	}
	a, start := newAutomaton(c.byType(JSON, j))
	var rules []*Rule
	for _, v := range values {
		if end := a.advance(start, v); a.states[end].complete {
			value, _ := ordered.Parse([]byte(v)) // which was just encoded
			rules = append(rules, n.literal(value))
		}
		c.spend(len(v)/4 + a.work)
		start, a.work = a.compact(start), 0
	}
	return Choice(rules...)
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
		rules = append(rules, c.number(j, set&typeFraction != 0))
	}
	if set&typeArray != 0 {
		rules = append(rules, c.array(n.within(), j))
	}
	if set&typeObject != 0 {
		rules = append(rules, c.object(n, j))
	}
	rule := Choice(rules...)
	if n.after != "" {
		rule = Sequence(rule, Literal(n.after))
	}
	if set&typeString != 0 {
		return Choice(rule, c.string(n, j))
	}
	return rule
}

func (c *compiler) array(items *Notation, j conjunction) *Rule {
	count, fixed := span{0, Unbounded}, 1 // the first item is apart, having no comma
	for _, s := range j {
		count, fixed = count.intersect(s.count), max(fixed, len(s.prefix))
	}
	if count.min > count.max {
		return nil
	}
	item := func(i int) *Rule {
		return c.compile(items, j.each(func(s *schema) *schema {
			if i < len(s.prefix) {
				return s.prefix[i]
			}
			return s.items
		})...)
	}
	if count.max == 0 {
		return enclosed("[]", nil, true)
	}
	fixed = min(fixed, count.max)
	more := count.max
	if more != Unbounded {
		more -= fixed
	}
	rest := Repeat(Sequence(comma, item(fixed)), max(0, count.min-fixed), more)
	for i := fixed - 1; i > 0; i-- {
		if rest = Sequence(comma, item(i), rest); i >= count.min {
			rest = Optional(rest)
		}
	}
	return enclosed("[]", Sequence(item(0), rest), count.min == 0)
}

func (c *compiler) object(n *Notation, j conjunction) *Rule {
	var listed, required []string
	for _, s := range j {
		listed, required = append(listed, s.names...), append(required, s.required...)
	}
	var names []string
	seen, isRequired := map[string]bool{}, setOf(required)
	for _, name := range append(listed, required...) {
		if c.spend(1 + len(name)/4); !seen[name] {
			seen[name], names = true, append(names, name)
		}
	}
	if !slices.ContainsFunc(j, func(s *schema) bool { return s.properties != nil || s.required != nil }) {
		member := Sequence(n.anyKey, c.compile(n.within(), j.each(func(s *schema) *schema { return s.additional })...))
		return n.object(Sequence(member, Repeat(Sequence(n.comma, member), 0, Unbounded)), true)
	}
	n.order(names)
	// From the last property back: first matches the remaining ones when none
	// has been written yet, and rest when one has.
	var first *Rule
	rest := empty
	for _, name := range slices.Backward(names) {
		members := Sequence(n.key(name), c.compile(n.within(), j.property(name)...), rest)
		if isRequired[name] {
			first, rest = members, Sequence(n.comma, members)
		} else {
			first, rest = Choice(members, first), Choice(Sequence(n.comma, members), rest)
		}
	}
	return n.object(first, len(required) == 0)
}
