package llm_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/heddle/heddle/bench/synthetic"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm"
)

// exampleModel has random weights, so that the examples run without a download.
func exampleModel() *llm.Model {
	m, err := llm.OpenFS(context.Background(), synthetic.FS(), "llama-tiny:q4_k_m", nil)
	if err != nil {
		log.Fatal(err)
	}
	return m
}

func Example() {
	ctx := context.Background()
	m, err := llm.Open(ctx, "model.gguf", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close()
	for piece, err := range m.Chat(ctx, []llm.Message{{Role: llm.RoleUser, Content: "Why is the sky blue?"}}, nil) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Print(piece.Text)
	}
}

func ExampleCollect() {
	m := exampleModel()
	defer m.Close()
	reply, err := llm.Collect(m.Generate(context.Background(), "Once upon a time", &llm.GenerateOptions{MaxTokens: 5}))
	if errors.Is(err, llm.ErrBusy) {
		fmt.Println("try again later")
	}
	fmt.Println(reply.Usage.Generated, reply.Finish, err)
	// Output: 5 length <nil>
}

func ExampleExtract() {
	m := exampleModel()
	defer m.Close()
	type review struct {
		Positive bool  `json:"positive"`
		Stars    uint8 `json:"stars"`
	}
	r, err := llm.Extract[review](context.Background(), m, []llm.Message{{Role: llm.RoleUser, Content: "Rate this: a fine book."}}, nil)
	fmt.Printf("%T %v\n", r, err)
	// Output: llm_test.review <nil>
}

func ExampleModel_Chat_tools() {
	m := exampleModel()
	defer m.Close()
	parameters, err := llm.SchemaFor[struct {
		On bool `json:"on"`
	}]()
	if err != nil {
		log.Fatal(err)
	}
	options := &llm.GenerateOptions{Tools: []llm.Tool{{Name: "lamp", Description: "Switches the lamp", Parameters: parameters}}, RequireTool: true}
	messages := []llm.Message{{Role: llm.RoleUser, Content: "It is dark in here."}}
	reply, err := llm.Collect(m.Chat(context.Background(), messages, options))
	if err != nil {
		log.Fatal(err)
	}
	messages = append(messages, reply.Message)
	for _, call := range reply.ToolCalls {
		messages = append(messages, llm.Message{Role: llm.RoleTool, ToolCallID: call.ID, Content: "done"})
	}
	// The next Chat with these messages continues from the results.
	fmt.Println(reply.Finish, reply.ToolCalls[0].Name, messages[2].Role)
	// Output: tool_calls lamp tool
}

func ExampleModel_Embed() {
	m := exampleModel()
	defer m.Close()
	vectors, _, err := m.Embed(context.Background(), []string{"a cat", "a cat"}, nil)
	if err != nil {
		log.Fatal(err)
	}
	var cosine float32
	for i := range m.Info().Width {
		cosine += vectors[0][i] * vectors[1][i]
	}
	fmt.Printf("%.3f\n", cosine)
	// Output: 1.000
}

func ExamplePlanFor() {
	file, err := gguf.OpenFS(synthetic.FS(), "llama-1b:q4_k_m")
	if err != nil {
		log.Fatal(err)
	}
	defer file.Close()
	plan, err := llm.PlanFor(file, &llm.Options{Context: 4096, Cache: 4096})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(plan.Memory[0].Device, plan.Memory[0].Cache>>20, "MiB of cache")
	// Output: cpu 128 MiB of cache
}

func ExampleModel_Classify() {
	ctx := context.Background()
	m, err := llm.Open(ctx, "distilbert-sst-2.gguf", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close()
	classes, _, err := m.Classify(ctx, []string{"I loved it.", "What a waste."}, nil)
	if err != nil {
		log.Fatal(err)
	}
	for _, ranked := range classes {
		fmt.Println(ranked[0].Label, ranked[0].Score)
	}
}

func ExampleModel_TokenizeSpans() {
	m := exampleModel()
	defer m.Close()
	const text = "a b!"
	_, spans := m.TokenizeSpans(text, &llm.TokenizeOptions{Bare: true})
	for _, s := range spans {
		fmt.Printf("%q\n", text[s.Start:s.End])
	}
	// Output:
	// "a"
	// " b"
	// "!"
}
