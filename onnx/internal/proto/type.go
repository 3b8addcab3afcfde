package proto

import (
	"fmt"
	"strings"

	"github.com/heddle/heddle/tensor"
)

// A Type is a TensorProto.DataType.
type Type int

// The types that can be computed with.
const (
	Float    Type = 1
	Uint8    Type = 2
	Int8     Type = 3
	Int16    Type = 5
	Int32    Type = 6
	Int64    Type = 7
	Bool     Type = 9
	Float16  Type = 10
	Double   Type = 11
	BFloat16 Type = 16
	Uint4    Type = 21
	Int4     Type = 22
)

var typeNames = strings.Fields(`undefined float uint8 int8 uint16 int16 int32 int64 string bool float16 double
	uint32 uint64 complex64 complex128 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz uint4 int4
	float4e2m1 float8e8m0 uint2 int2 float6e2m3 float6e3m2`)

func (t Type) String() string {
	if t < 0 || int(t) >= len(typeNames) {
		return fmt.Sprintf("type %d", int(t))
	}
	return typeNames[t]
}

var storage = map[Type]tensor.Type{
	Float: tensor.F32, Float16: tensor.F16, BFloat16: tensor.BF16, Double: tensor.F64, Bool: tensor.Bool,
	Uint8: tensor.U8, Int8: tensor.I8, Int16: tensor.I16, Int32: tensor.I32, Int64: tensor.I64,
	Uint4: tensor.U8, Int4: tensor.I8,
}

// Supported reports whether t is one of this package's constants.
func (t Type) Supported() bool {
	_, ok := storage[t]
	return ok
}

// Storage returns the type that holds a supported one. A 4-bit element gets a byte.
func (t Type) Storage() tensor.Type { return storage[t] }

// IsFloat reports whether t is a supported floating-point type.
func (t Type) IsFloat() bool { return t == Float || t == Float16 || t == BFloat16 || t == Double }

// Packed reports whether a file holds two elements in a byte.
func (t Type) Packed() bool { return t == Uint4 || t == Int4 }
