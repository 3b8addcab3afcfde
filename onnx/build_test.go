package onnx_test

import (
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/heddle/heddle/onnx"
	"github.com/heddle/heddle/onnx/internal/proto"
	"github.com/heddle/heddle/tensor"
)

// This file writes models, for the tests that need no oracle. Each function gives a
// field of onnx.proto, ready to be joined to others.

func number(field protowire.Number, x int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, field, protowire.VarintType), uint64(x))
}

func message(field protowire.Number, parts ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, field, protowire.BytesType), slices.Concat(parts...))
}

func text(field protowire.Number, s string) []byte { return message(field, []byte(s)) }

func model(graph ...[]byte) []byte {
	const irVersion, opset = 10, 21
	return slices.Concat(number(1, irVersion), text(2, "tests"), message(7, graph...), message(8, number(2, opset)))
}

// node takes the output, the operator and the inputs, as in "y Add a b".
func node(words string, attributes ...[]byte) []byte {
	names := strings.Fields(words)
	fields := slices.Concat(text(2, names[0]), text(4, names[1]))
	for _, name := range names[2:] {
		fields = append(fields, text(1, name)...)
	}
	return message(1, fields, slices.Concat(attributes...))
}

func attribute(name string, value ...[]byte) []byte {
	return message(5, text(1, name), slices.Concat(value...))
}

// declare takes a number or a name for each axis.
func declare(field protowire.Number, name string, t proto.Type, axes []any) []byte {
	var shape []byte
	for _, axis := range axes {
		if size, ok := axis.(int); ok {
			shape = append(shape, message(1, number(1, size))...)
		} else {
			shape = append(shape, message(1, text(2, axis.(string)))...)
		}
	}
	return message(field, text(1, name), message(2, message(1, number(1, int(t)), message(2, shape))))
}

func input(name string, t proto.Type, axes ...any) []byte  { return declare(11, name, t, axes) }
func output(name string, t proto.Type, axes ...any) []byte { return declare(12, name, t, axes) }

func initializer(name string, t proto.Type, shape tensor.Shape, data ...[]byte) []byte {
	fields := slices.Concat(text(8, name), number(2, int(t)))
	for _, size := range shape {
		fields = append(fields, number(1, size)...)
	}
	return message(5, fields, slices.Concat(data...))
}

func weight(name string, t proto.Type, x *tensor.Tensor) []byte {
	return initializer(name, t, x.Shape(), message(9, x.Bytes()))
}

// external gives the keys and values that say where a tensor's data is.
func external(pairs ...string) []byte {
	fields := number(14, 1)
	for pair := range slices.Chunk(pairs, 2) {
		fields = append(fields, message(13, text(1, pair[0]), text(2, pair[1]))...)
	}
	return fields
}

func of[E tensor.Element](data []E, shape ...int) *tensor.Tensor {
	return must(tensor.New(data, shape...))
}

func openBytes(t testing.TB, file []byte, options *onnx.Options) (*onnx.Model, error) {
	m, err := onnx.OpenFS(t.Context(), fstest.MapFS{"m.onnx": {Data: file}}, "m.onnx", options)
	if err == nil {
		t.Cleanup(func() { m.Close() })
	}
	return m, err
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got the error %v, want one with %q", err, part)
		}
	}
}

func wantValues[E tensor.Element](t *testing.T, got *tensor.Tensor, want ...E) {
	t.Helper()
	if data, err := tensor.Data[E](got); err != nil || !slices.Equal(data, want) {
		t.Errorf("got %v, %v; want %v", data, err, want)
	}
}
