package quant_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

func TestConvertQuantizesAsItIsRead(t *testing.T) {
	x := gaussian(300*256, 1) // more than is converted at once
	src, _ := tensor.New(x, 300, 256)
	for _, typ := range []tensor.Type{tensor.BF16, tensor.Q8_0, tensor.Q4_K} {
		converted, err := quant.Convert(src, typ)
		if again, _ := quant.Convert(src, typ); err != nil || again != converted {
			t.Fatalf("%v: equal conversions differ, or %v", typ, err)
		}
		want := quantize(t, typ, x)
		got := make([]byte, len(want)-8)
		if _, err := converted.ReadAt(got, 3); err != nil || !slices.Equal(got, want[3:][:len(got)]) {
			t.Errorf("%v: the bytes differ, or %v", typ, err)
		}
	}
}

func TestConvertLosesNoInteger(t *testing.T) {
	integers, _ := tensor.New([]int64{-1, 300}, 2)
	floats, _ := tensor.New([]float32{1}, 1)
	for _, c := range []struct {
		src  tensor.Source
		to   tensor.Type
		want string
	}{
		{integers, tensor.U8, "cannot hold -1"},
		{integers, tensor.I8, "cannot hold 300"},
		{floats, tensor.I32, "cannot convert F32 to I32"},
		{floats, tensor.Q8_0, "32"},
	} {
		converted, err := quant.Convert(c.src, c.to)
		if err == nil {
			_, err = tensor.Read(converted)
		}
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("to %v: got %v, want %q", c.to, err, c.want)
		}
	}
}
