package grammar

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle/heddle/llm/internal/ordered"
)

// A types is a set of JSON types.
type types uint8

const (
	typeNull types = 1 << iota
	typeBoolean
	typeInteger
	typeFraction // a number that need not be an integer
	typeString
	typeArray
	typeObject
	allTypes = 1<<iota - 1
)

var typeNames = map[string]types{
	"null": typeNull, "boolean": typeBoolean, "integer": typeInteger, "number": typeInteger | typeFraction,
	"string": typeString, "array": typeArray, "object": typeObject,
}

// unsupported are the keywords that constrain a value and cannot be enforced. Any
// other that is unknown is an annotation, as the specification says.
var unsupported = strings.Fields(`not if contains dependencies dependentRequired dependentSchemas
	unevaluatedItems unevaluatedProperties $dynamicRef $recursiveRef extends disallow divisibleBy`)

// A schema holds the keywords of one JSON Schema object.
type schema struct {
	id    int
	path  string // for errors
	types types
	// values is the text of each value that enum or const allows, or nil.
	values []string

	all       []*schema // from allOf and $ref, and one for each of anyOf, oneOf, enum and const
	choices   []*schema
	exclusive bool   // the choices are oneOf's
	tag       string // the property that tells the choices apart, if one is named

	names, required []string
	properties      map[string]*schema
	byPattern       []patternProperty
	additional      *schema
	keys            *schema // from propertyNames

	prefix []*schema
	items  *schema
	unique bool

	length, count, members span // of a string, an array and an object
	patterns               []string
	format                 string
	bounds                 []bound
	multipleOf             *big.Rat
}

type patternProperty struct {
	pattern string
	value   *schema
}

type span struct{ min, max int }

var anyCount = span{0, Unbounded}

func (s span) intersect(t span) span { return span{max(s.min, t.min), min(s.max, t.max)} }

// after returns what is left of a count once there are n.
func (s span) after(n int) span {
	if s.max != Unbounded {
		s.max -= n
	}
	return span{max(s.min-n, 0), s.max}
}

// A reader turns a JSON document into schemas. It unwinds by panicking with a schemaError.
type reader struct {
	root   any
	byPath map[string]*schema
	count  int
	depth  int
	// rebased says that a subschema's $id changes what the references within it mean.
	rebased bool
	// lenient ignores the keywords that cannot be enforced.
	lenient bool
}

func newReader(root any, lenient bool) *reader {
	return &reader{root: root, byPath: map[string]*schema{}, lenient: lenient}
}

type schemaError struct{ error }

func catch(err *error) {
	switch p := recover().(type) {
	case nil:
	case schemaError:
		*err = p.error
	default:
		panic(p)
	}
}

func (s *schema) fail(format string, args ...any) {
	panic(schemaError{fmt.Errorf("schema at %.200s: %s", s.path, fmt.Sprintf(format, args...))})
}

func (r *reader) newSchema(path string) *schema {
	r.count++
	s := &schema{id: r.count, path: path, types: allTypes, length: anyCount, count: anyCount, members: anyCount}
	if r.count > maxSchemas {
		s.fail("there are more than %d schemas", maxSchemas)
	}
	return s
}

var escapePointer, unescapePointer = strings.NewReplacer("~", "~0", "/", "~1"), strings.NewReplacer("~1", "/", "~0", "~")

func (r *reader) read(v any, path string) *schema {
	if s := r.byPath[path]; s != nil {
		return s
	}
	s := r.newSchema(path)
	r.byPath[path] = s
	if r.depth++; r.depth > maxDepth || len(path) > maxPath {
		s.fail("schemas are nested more than %d deep, or their path is over %d bytes", maxDepth, maxPath)
	}
	switch v := v.(type) {
	case bool:
		if !v {
			s.types = 0
		}
	case ordered.Object:
		outer := r.rebased
		_, hasID := v.Get("$id")
		r.rebased = outer || hasID && path != "#"
		for _, m := range v {
			if m.Value != nil || m.Name == "const" { // programs write null for a keyword that is not set
				r.keyword(s, m, v)
			}
		}
		r.rebased = outer
	default:
		s.fail("a schema must be an object or a boolean")
	}
	r.depth--
	return s
}

// valueOf returns a keyword's value, which must be a T.
func valueOf[T any](s *schema, keyword string, v any) T {
	t, ok := v.(T)
	if !ok {
		s.fail("%s has a value of the wrong type", keyword)
	}
	return t
}

func (r *reader) keyword(s *schema, m ordered.Member, siblings ordered.Object) {
	name, v, path := m.Name, m.Value, s.path+"/"+m.Name
	// A keyword that may meet another of its kind gets a schema to itself.
	part := func() *schema {
		p := r.newSchema(s.path)
		s.all = append(s.all, p)
		return p
	}
	list := func() (schemas []*schema) {
		for i, item := range valueOf[[]any](s, name, v) {
			schemas = append(schemas, r.read(item, path+"/"+strconv.Itoa(i)))
		}
		return schemas
	}
	members := func() ordered.Object {
		if list, ok := v.([]any); ok && len(list) == 0 { // PHP's and Lua's empty object
			return nil
		}
		return valueOf[ordered.Object](s, name, v)
	}
	switch name {
	case "type":
		if s.types &= s.readTypes(v); get(siblings, "nullable") == true {
			s.types |= typeNull
		}
	case "const":
		part().values = []string{ordered.Encode(v)}
	case "enum":
		p := part()
		p.values = []string{}
		for _, item := range valueOf[[]any](s, name, v) {
			p.values = append(p.values, ordered.Encode(item))
		}
	case "$ref":
		s.all = append(s.all, r.resolve(s, valueOf[string](s, name, v)))
	case "allOf":
		s.all = append(s.all, list()...)
	case "anyOf", "oneOf":
		p := part()
		if p.choices, p.exclusive = list(), name == "oneOf"; p.choices == nil {
			s.fail("%s is empty", name)
		}
		// A discriminator may have a default, but only the written one tells the choices apart.
		if tag, ok := get(get(siblings, "discriminator"), "propertyName").(string); ok {
			p.tag = tag
		}
	case "properties":
		s.properties = map[string]*schema{}
		for _, p := range members() {
			s.names, s.properties[p.Name] = append(s.names, p.Name), r.read(p.Value, path+"/"+escapePointer.Replace(p.Name))
			if get(p.Value, "required") == true { // as in draft 3
				s.required = append(s.required, p.Name)
			}
		}
	case "patternProperties":
		for _, p := range members() {
			s.byPattern = append(s.byPattern, patternProperty{p.Name, r.read(p.Value, path+"/"+escapePointer.Replace(p.Name))})
		}
	case "required":
		if _, ofProperty := v.(bool); !ofProperty {
			for _, item := range valueOf[[]any](s, name, v) {
				s.required = append(s.required, valueOf[string](s, name, item))
			}
		}
	case "additionalProperties":
		s.additional = r.read(v, path)
	case "propertyNames":
		s.keys = r.read(v, path)
	case "minProperties":
		s.members.min = s.readCount(m)
	case "maxProperties":
		s.members.max = s.readCount(m)
	case "prefixItems":
		s.prefix = list()
	case "items":
		if _, tuple := v.([]any); !tuple {
			s.items = r.read(v, path)
		} else if s.prefix = list(); get(siblings, "additionalItems") != nil { // as before draft 2020-12
			s.items = r.read(get(siblings, "additionalItems"), s.path+"/additionalItems")
		}
	case "uniqueItems":
		s.unique = valueOf[bool](s, name, v)
	case "minItems":
		s.count.min = s.readCount(m)
	case "maxItems":
		s.count.max = s.readCount(m)
	case "minLength":
		s.length.min = s.readCount(m)
	case "maxLength":
		s.length.max = s.readCount(m)
	case "pattern":
		s.patterns = append(s.patterns, valueOf[string](s, name, v))
	case "format":
		if s.format = valueOf[string](s, name, v); s.format == "int32" {
			s.bounds = append(s.bounds, bound{value: big.NewRat(math.MinInt32, 1)}, bound{value: big.NewRat(math.MaxInt32, 1), upper: true})
		}
	case "minimum", "maximum":
		exclusive := get(siblings, "exclusiveM"+name[1:]) == true // as in draft 4
		s.bounds = append(s.bounds, bound{s.readNumber(m), name == "maximum", exclusive})
	case "exclusiveMinimum", "exclusiveMaximum":
		if _, ofBound := v.(bool); !ofBound {
			s.bounds = append(s.bounds, bound{s.readNumber(m), name == "exclusiveMaximum", true})
		}
	case "multipleOf":
		if s.multipleOf = s.readNumber(m); s.multipleOf.Sign() <= 0 {
			s.fail("multipleOf must be greater than 0")
		}
	default:
		if name == "not" && (v == true || ordered.Encode(v) == "{}") {
			part().types = 0
		} else if slices.Contains(unsupported, name) && !r.lenient {
			s.fail("the keyword %q is not supported", name)
		}
	}
}

// get returns a member of what may be an object, or nil.
func get(v any, name string) any {
	object, _ := v.(ordered.Object)
	member, _ := object.Get(name)
	return member
}

func (s *schema) readTypes(v any) (set types) {
	names, ok := v.([]any)
	if !ok {
		names = []any{v}
	}
	for _, name := range names {
		t, ok := typeNames[valueOf[string](s, "type", name)]
		if !ok {
			s.fail("%.40q is not a type", name)
		}
		set |= t
	}
	return set
}

func (s *schema) readCount(m ordered.Member) int {
	n := s.readNumber(m)
	if !n.IsInt() || n.Sign() < 0 {
		s.fail("%s must be a whole number", m.Name)
	}
	f, _ := n.Float64()
	return int(min(f, Unbounded))
}

func (s *schema) readNumber(m ordered.Member) *big.Rat {
	// An exponent could make the exact value enormous, and nothing so far out is generated.
	const longest, largest, smallest = 400, 1e30, 1e-30
	digits := valueOf[json.Number](s, m.Name, m.Value)
	if len(digits) > longest {
		s.fail("%s has more than %d digits", m.Name, longest)
	}
	if f, _ := digits.Float64(); max(f, -f) > largest || max(f, -f) < smallest {
		return new(big.Rat).SetFloat64(max(-largest, min(f, largest)))
	}
	n, _ := new(big.Rat).SetString(string(digits))
	return n
}

// resolve follows a JSON Pointer into the same document.
func (r *reader) resolve(from *schema, reference string) *schema {
	path, err := url.PathUnescape(reference)
	if err != nil || path != "#" && !strings.HasPrefix(path, "#/") {
		from.fail("the $ref %.100q is not supported: it must begin with #/", reference)
	}
	if r.rebased {
		from.fail("a $ref is not supported within a subschema that has an $id")
	}
	if s := r.byPath[path]; s != nil {
		return s
	}
	v := r.root
	for _, step := range strings.Split(path, "/")[1:] {
		found := false
		switch parent := v.(type) {
		case ordered.Object:
			v, found = parent.Get(unescapePointer.Replace(step))
		case []any:
			if i, err := strconv.Atoi(step); err == nil && 0 <= i && i < len(parent) {
				v, found = parent[i], true
			}
		}
		if !found {
			from.fail("the $ref %.100q leads nowhere", reference)
		}
	}
	return r.read(v, path)
}
