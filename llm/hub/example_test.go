package hub_test

import (
	"context"
	"fmt"
	"log"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/hub"
)

func ExampleOpen() {
	ctx := context.Background()
	m, err := hub.Open(ctx, "HuggingFaceTB/SmolLM2-135M-Instruct", nil, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close()
	reply, err := llm.Collect(m.Chat(ctx, []llm.Message{{Role: llm.RoleUser, Content: "Hello"}}, nil))
	fmt.Println(reply.Content, err)
}

func ExampleFetch() {
	path, err := hub.Fetch(context.Background(), "HuggingFaceTB/SmolLM2-135M-Instruct:q8_0", nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("the GGUF file is at", path)
}

func ExampleIsName() {
	fmt.Println(hub.IsName("Qwen/Qwen3-0.6B-GGUF:Q8_0"), hub.IsName("models/qwen3.gguf"))
	// Output: true false
}
