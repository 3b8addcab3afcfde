package quant_test

import (
	"fmt"
	"log"

	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

func Example() {
	weights := make([]float32, 32)
	copy(weights, []float32{0.8, -0.33, 0.12})

	blocks := make([]byte, tensor.Q4_0.BlockBytes())
	if err := quant.Quantize(tensor.Q4_0, blocks, weights); err != nil {
		log.Fatal(err)
	}
	if err := quant.Dequantize(tensor.Q4_0, weights, blocks); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%d bytes: %.2f\n", len(blocks), weights[:3])
	// Output: 18 bytes: [0.80 -0.30 0.10]
}
