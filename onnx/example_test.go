package onnx_test

import (
	"context"
	"fmt"
	"log"

	"github.com/heddle/heddle/onnx"
	"github.com/heddle/heddle/tensor"
)

// The model keeps the entries above 0, so the size of its result depends on the data:
//
//	mask = Greater(x, 0)
//	kept = Compress(x, mask)
func Example() {
	ctx := context.Background()
	m, err := onnx.Open(ctx, "testdata/positive.onnx", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close()
	fmt.Println(m.Inputs()[0].Name, m.Inputs()[0])

	x, err := tensor.New([]int64{3, -1, 4, -1, 5}, 5)
	if err != nil {
		log.Fatal(err)
	}
	outputs, err := m.Run(ctx, map[string]*tensor.Tensor{"x": x})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(tensor.Data[int64](outputs["kept"]))
	// Output:
	// x I64[n]
	// [3 4 5] <nil>
}
