// Embedded is a program that imports only llm, and carries its model inside.
package main

import (
	"context"
	"embed"
	"fmt"
	"log"

	"github.com/heddle/heddle/llm"
)

//go:embed *.gguf
var files embed.FS

func main() {
	ctx := context.Background()
	m, err := llm.OpenFS(ctx, files, "model.gguf", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close()
	reply, err := llm.Collect(m.Generate(ctx, "Once upon a time", &llm.GenerateOptions{MaxTokens: 8}))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(reply.Content)
}
