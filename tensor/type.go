package tensor

import (
	"fmt"
	"math"
	"strings"
)

// Type says how elements are stored. Its values are the type numbers of GGUF,
// which has all but U8 and Bool.
type Type uint32

// The plain types.
const (
	F32  Type = 0
	F16  Type = 1
	I8   Type = 24
	I16  Type = 25
	I32  Type = 26
	I64  Type = 27
	F64  Type = 28
	BF16 Type = 30
	U8   Type = 256
	Bool Type = 257 // a byte of 0 or 1
)

// The block formats. Each has a size, so any GGUF file can be listed; weights
// may have any of them but Q8_1 and Q8_K, which ggml uses only for activations.
const (
	Q4_0    Type = 2
	Q4_1    Type = 3
	Q5_0    Type = 6
	Q5_1    Type = 7
	Q8_0    Type = 8
	Q8_1    Type = 9
	Q2_K    Type = 10
	Q3_K    Type = 11
	Q4_K    Type = 12
	Q5_K    Type = 13
	Q6_K    Type = 14
	Q8_K    Type = 15
	IQ2_XXS Type = 16
	IQ2_XS  Type = 17
	IQ3_XXS Type = 18
	IQ1_S   Type = 19
	IQ4_NL  Type = 20
	IQ3_S   Type = 21
	IQ2_S   Type = 22
	IQ4_XS  Type = 23
	IQ1_M   Type = 29
	TQ1_0   Type = 34
	TQ2_0   Type = 35
	MXFP4   Type = 39
	NVFP4   Type = 40
	Q1_0    Type = 41
	Q2_0    Type = 42
)

type storage struct {
	name            string
	elements, bytes int // of one block
}

var storages = [...]storage{
	F32: {"F32", 1, 4}, F16: {"F16", 1, 2}, BF16: {"BF16", 1, 2}, F64: {"F64", 1, 8},
	I8: {"I8", 1, 1}, I16: {"I16", 1, 2}, I32: {"I32", 1, 4}, I64: {"I64", 1, 8},
	U8: {"U8", 1, 1}, Bool: {"Bool", 1, 1},

	Q4_0: {"Q4_0", 32, 18}, Q4_1: {"Q4_1", 32, 20}, Q5_0: {"Q5_0", 32, 22},
	Q5_1: {"Q5_1", 32, 24}, Q8_0: {"Q8_0", 32, 34}, Q8_1: {"Q8_1", 32, 36},

	Q2_K: {"Q2_K", 256, 84}, Q3_K: {"Q3_K", 256, 110}, Q4_K: {"Q4_K", 256, 144},
	Q5_K: {"Q5_K", 256, 176}, Q6_K: {"Q6_K", 256, 210}, Q8_K: {"Q8_K", 256, 292},

	IQ1_S: {"IQ1_S", 256, 50}, IQ1_M: {"IQ1_M", 256, 56},
	IQ2_XXS: {"IQ2_XXS", 256, 66}, IQ2_XS: {"IQ2_XS", 256, 74}, IQ2_S: {"IQ2_S", 256, 82},
	IQ3_XXS: {"IQ3_XXS", 256, 98}, IQ3_S: {"IQ3_S", 256, 110},
	IQ4_NL: {"IQ4_NL", 32, 18}, IQ4_XS: {"IQ4_XS", 256, 136},

	TQ1_0: {"TQ1_0", 256, 54}, TQ2_0: {"TQ2_0", 256, 66},
	MXFP4: {"MXFP4", 32, 17}, NVFP4: {"NVFP4", 64, 36},
	Q1_0: {"Q1_0", 128, 18}, Q2_0: {"Q2_0", 64, 18},

	// Old files may have the types that ggml has retired. An error can name them.
	4: {name: "Q4_2"}, 5: {name: "Q4_3"},
	31: {name: "Q4_0_4_4"}, 32: {name: "Q4_0_4_8"}, 33: {name: "Q4_0_8_8"},
	36: {name: "IQ4_NL_4_4"}, 37: {name: "IQ4_NL_4_8"}, 38: {name: "IQ4_NL_8_8"},
}

func (t Type) storage() storage {
	if t >= Type(len(storages)) {
		return storage{}
	}
	return storages[t]
}

// ParseType returns the type with the given name, in either case.
func ParseType(name string) (Type, error) {
	for t, s := range storages {
		if s.elements > 0 && strings.EqualFold(s.name, name) {
			return Type(t), nil
		}
	}
	return 0, fmt.Errorf("unknown tensor type %q", name)
}

// String returns the name that GGUF tools use, such as "Q4_K".
func (t Type) String() string {
	if name := t.storage().name; name != "" {
		return name
	}
	return fmt.Sprintf("Type(%d)", uint32(t))
}

// IsInteger reports whether t holds whole numbers, as I8 to I64, U8 and Bool do.
func (t Type) IsInteger() bool { return I8 <= t && t <= I64 || t == U8 || t == Bool }

// BlockSize returns the number of elements that are stored together: 1 for a
// plain type, and 0 for an unknown or retired one.
func (t Type) BlockSize() int { return t.storage().elements }

// BlockBytes returns the size of one block.
func (t Type) BlockBytes() int { return t.storage().bytes }

// Size returns the bytes in a tensor of this type. It fails for an unknown
// type, a negative or overflowing shape, and rows that end inside a block.
func (t Type) Size(shape Shape) (int64, error) {
	s := t.storage()
	if s.elements == 0 {
		return 0, fmt.Errorf("the type %v is not supported", t)
	}
	// Empty axes count as 1, so that no partial product overflows either.
	span := 1
	for _, n := range shape {
		if n < 0 {
			return 0, fmt.Errorf("shape %v has a negative size", shape)
		}
		if n > math.MaxInt/widestElement/span {
			return 0, fmt.Errorf("shape %v is too large", shape)
		}
		span *= max(n, 1)
	}
	if shape.RowLength()%s.elements != 0 {
		return 0, fmt.Errorf("rows of shape %v are not a multiple of %v's block of %d", shape, t, s.elements)
	}
	return int64(shape.Elements() / s.elements * s.bytes), nil
}

// widestElement is the most bytes that any type spends on an element.
const widestElement = 8
