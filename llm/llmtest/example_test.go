package llmtest_test

import (
	"context"
	"fmt"
	"log"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/llmtest"
)

func ExampleWorkload_Compare() {
	options := llm.Options{Batch: 32} // and the Devices under test
	distance, err := llmtest.Workload{Texts: 1, Length: 72}.Compare(context.Background(), "gemma3", "f32", options)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(distance <= llmtest.GPUTolerance)
	// Output: true
}
