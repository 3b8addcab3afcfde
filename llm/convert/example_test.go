package convert_test

import (
	"context"
	"fmt"
	"log"

	"github.com/heddle/heddle/llm/convert"
)

func ExampleFile() {
	err := convert.File(context.Background(), "SmolLM2-135M-Instruct", "smollm2.gguf", &convert.Options{Type: "q4_k_m"})
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleTypes() {
	fmt.Println(convert.Types())
	// Output: [f32 f16 bf16 q8_0 q6_k q5_k_m q5_k_s q5_1 q5_0 q4_k_m q4_k_s q4_1 q4_0]
}
