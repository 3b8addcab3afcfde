package safetensors_test

import (
	"fmt"
	"log"
	"os"

	"github.com/heddle/heddle/safetensors"
	"github.com/heddle/heddle/tensor"
)

func Example() {
	f, err := safetensors.OpenFS(os.DirFS("testdata"), "small.safetensors")
	if err != nil {
		log.Fatal(err)
	}
	defer f.Close()
	for _, t := range f.Tensors {
		fmt.Println(t.Name, t.Type(), t.Shape())
	}
	fmt.Println(f.Metadata, f.Unsupported)

	source, _ := f.Tensor("fc.weight")
	weight, err := tensor.Read(source)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(tensor.Data[float32](weight))
	// Output:
	// fc.bias F16 [2]
	// fc.weight F32 [2 3]
	// mask Bool [2]
	// steps I64 []
	// map[format:np] map[]
	// [0 1 2 3 4 5] <nil>
}
