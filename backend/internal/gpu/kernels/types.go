package kernels

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/heddle/heddle/tensor"
)

// A Format is the way in which weights of one type are packed.
type Format struct {
	Type tensor.Type

	// Template has the arguments of Format in formats.cuh: a kind of codes and one of scales.
	Template string

	// The sizes are in bytes, and the kernels do not compile unless they are right.
	Codes, Scales int // of each row in a K tile
	Shared        int // of each row in a span of two K tiles, or 0 if a span is one
	Codebook      int
}

// Formats lists the types that are packed. matrix/types.cuh is generated from it.
var Formats = []Format{
	{tensor.Q1_0, "Signs, Symmetric<1, 128>", 16, 2, 0, 0},
	{tensor.Q2_0, "Narrow<2>, Symmetric<1, 64>", 32, 4, 0, 0},
	{tensor.Q4_0, "Narrow<4>, Symmetric<8>", 64, 8, 0, 0},
	{tensor.Q4_1, "Narrow<4>, Affine", 64, 16, 0, 0},
	{tensor.Q5_0, "Wide<5>, Symmetric<16>", 80, 8, 0, 0},
	{tensor.Q5_1, "Wide<5>, Affine", 80, 16, 0, 0},
	{tensor.Q8_0, "Wide<8>, Symmetric<128>", 128, 8, 0, 0},
	{tensor.Q2_K, "Narrow<2>, NestedNibbles", 32, 8, 4, 0},
	{tensor.Q3_K, "Narrow<3>, NestedBytes<2, 4>", 48, 8, 2, 0},
	{tensor.Q4_K, "Narrow<4>, NestedAffine", 64, 6, 4, 0},
	{tensor.Q5_K, "Wide<5>, NestedAffine", 80, 6, 4, 0},
	{tensor.Q6_K, "Wide<6>, NestedBytes<2, 32>", 96, 8, 2, 0},
	{tensor.TQ1_0, "Trits, SpanSymmetric<1>", 26, 0, 2, 0},
	{tensor.TQ2_0, "Narrow<2>, SpanSymmetric<1>", 32, 0, 2, 0},
	{tensor.IQ1_S, "TritVectors, NestedOdd<1, 8, 9>", 24, 2, 2, 4 << 10},
	{tensor.IQ1_M, "TritVectors, NestedOdd<2, 8, 9>", 24, 4, 2, 4 << 10},
	{tensor.IQ2_XXS, "Vectors<IQ2_XXS_VECTORS, 8>, NestedOdd<1, 8>", 32, 2, 2, 2 << 10},
	{tensor.IQ2_XS, "Vectors<IQ2_XS_VECTORS, 9>, NestedOdd<2, 8>", 34, 4, 2, 4 << 10},
	{tensor.IQ2_S, "Vectors<IQ2_S_VECTORS, 10>, NestedOdd<2, 8>", 36, 4, 2, 8 << 10},
	{tensor.IQ3_XXS, "Vectors<IQ3_XXS_VECTORS, 8>, NestedOdd<1, 4>", 48, 2, 2, 1 << 10},
	{tensor.IQ3_S, "Vectors<IQ3_S_VECTORS, 9>, NestedOdd<1, 1>", 52, 2, 2, 2 << 10},
	{tensor.IQ4_NL, "Nonlinear, Symmetric<128>", 64, 8, 0, 0},
	{tensor.IQ4_XS, "Nonlinear, NestedBytes<1, 128>", 64, 4, 2, 0},
	{tensor.MXFP4, "Floats4, Powers", 64, 4, 0, 0},
	{tensor.NVFP4, "Floats4, Floats8", 64, 8, 0, 0},
	{tensor.F16, "SwizzledHalves, Unscaled", 256, 0, 0, 0},
	{tensor.BF16, "Floats16, Unscaled, true", 256, 0, 0, 0},
}

// FormatOf returns the format of a type, or nil if its weights are not packed.
func FormatOf(t tensor.Type) *Format {
	if i := slices.IndexFunc(Formats, func(f Format) bool { return f.Type == t }); i >= 0 {
		return &Formats[i]
	}
	return nil
}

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
