package grammar

import (
	"cmp"
	"strings"

	"github.com/heddle/heddle/llm/internal/ordered"
)

// Properties knows the types of an object's properties, which most [Elements] do not show.
type Properties struct {
	root  *schema
	known map[*schema]types
}

// NewProperties reads what it can of an object's schema, which may have any keywords.
func NewProperties(data []byte) *Properties {
	p := &Properties{known: map[*schema]types{}}
	var ignored error // then any property may have any type
	defer catch(&ignored)
	if document, err := ordered.Parse(data); err == nil {
		p.root = newReader(document, true).read(document, "#")
	}
	return p
}

// Prefers reports whether a property whose text reads as a value of JSON is that value,
// rather than a string. It is if the value's type suits the schema no worse.
func (p *Properties) Prefers(name, value string) bool {
	allowed := p.root.narrow(map[*schema]types{}, func(s *schema) types {
		return cmp.Or(s.properties[name], s.additional).narrow(p.known, (*schema).ownTypes)
	})
	return allowed&typeString == 0 || allowed&typeOf(value) != 0
}

// FromPython returns JSON's word for None, True or False, and any other text as it is.
func FromPython(text string) string {
	for ours, theirs := range pythonWords {
		if text == theirs {
			return ours
		}
	}
	return text
}

// narrow returns the types that own leaves, when it is asked of s and of the schemas that s combines.
func (s *schema) narrow(known map[*schema]types, own func(*schema) types) types {
	if s == nil {
		return allTypes
	}
	set, ok := known[s]
	if ok {
		return set
	}
	known[s], set = allTypes, own(s) // for a schema that refers to itself
	for _, part := range s.all {
		set &= part.narrow(known, own)
	}
	if s.choices != nil {
		var either types
		for _, choice := range s.choices {
			either |= choice.narrow(known, own)
		}
		set &= either
	}
	known[s] = set
	return set
}

func (s *schema) ownTypes() (set types) {
	if s.values == nil {
		return s.types
	}
	for _, v := range s.values {
		set |= typeOf(v)
	}
	return set & s.types
}

// typeOf returns the type of a JSON text.
func typeOf(value string) types {
	switch value[0] {
	case 'n':
		return typeNull
	case 't', 'f':
		return typeBoolean
	case '"':
		return typeString
	case '[':
		return typeArray
	case '{':
		return typeObject
	}
	if strings.ContainsAny(value, ".eE") {
		return typeFraction
	}
	return typeInteger
}
