package gguf_test

import (
	"bytes"
	"fmt"
	"log"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/tensor"
)

func Example() {
	weight, err := tensor.New([]float32{1, 2, 3, 4, 5, 6}, 2, 3)
	if err != nil {
		log.Fatal(err)
	}
	var m gguf.Metadata
	m.Set("general.architecture", "mlp")
	m.Set("mlp.block_count", uint32(1))
	var file bytes.Buffer
	if err := gguf.Write(&file, &m, []gguf.Tensor{{Name: "fc.weight", Source: weight}}); err != nil {
		log.Fatal(err)
	}

	f, err := gguf.NewFile(bytes.NewReader(file.Bytes()), int64(file.Len()))
	if err != nil {
		log.Fatal(err)
	}
	defer f.Close()
	fmt.Println(gguf.Get[int](f.Metadata, "mlp.block_count"))
	fmt.Println(gguf.GetOr(f.Metadata, "mlp.epsilon", 1e-5))
	for _, t := range f.Tensors {
		fmt.Println(t.Name, t.Type(), t.Shape())
	}
	// Output:
	// 1 <nil>
	// 1e-05 <nil>
	// fc.weight F32 [2 3]
}
