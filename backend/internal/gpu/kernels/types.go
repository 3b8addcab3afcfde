package kernels

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/heddle/heddle/tensor"
)

// A source that unpacks weights makes two modules. The one of its own name has the common
// types, so that the others cost those neither registers nor a compile on the user's machine.
// The one with this suffix has every type, since a launch may mix any of them.
const allTypes = "_all"

var commonTypes = []tensor.Type{
	tensor.F32, tensor.F16, tensor.BF16, tensor.Q4_0, tensor.Q4_1, tensor.Q5_0, tensor.Q5_1, tensor.Q8_0, tensor.Q4_K, tensor.Q5_K, tensor.Q6_K,
}

// formatsFile has the packed formats, and builtTypes in it says which are compiled.
const formatsFile, builtTypes = "matrix/formats.cuh", "BUILT_TYPES = ~0ull"

// Common reports whether the smaller modules read weights of a type.
func Common(t tensor.Type) bool { return slices.Contains(commonTypes, t) }

// ModuleFor returns the module that a source's kernels must come from to read weights of a type.
// For several types, call it again with the result.
func ModuleFor(module string, t tensor.Type) string {
	if Common(t) {
		return module
	}
	return SourceOf(module) + allTypes
}

// SourceOf returns the path of a module's source, without ".cu".
func SourceOf(module string) string { return strings.TrimSuffix(module, allTypes) }

// ParseTypes reads a list such as "q4_k,q6_k".
func ParseTypes(list string) (types []tensor.Type, err error) {
	for name := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }) {
		t, err := tensor.ParseType(name)
		if err != nil {
			return nil, err
		}
		types = append(types, t)
	}
	return types, nil
}

// KeepTypes makes the unit quicker to compile by leaving out all other weight types,
// on which a kernel then traps. An empty list changes nothing.
func (u Unit) KeepTypes(types []tensor.Type) {
	var mask uint64
	for _, t := range types {
		mask |= 1 << t
	}
	if text := u[formatsFile]; text != nil && mask != 0 {
		u[formatsFile] = bytes.Replace(text, []byte(builtTypes), fmt.Appendf(nil, "%s & %#x", builtTypes, mask), 1)
	}
}
