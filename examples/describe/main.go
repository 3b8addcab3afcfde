// Describe asks a model two questions about an image. The second costs no encoding.
//
//	go run ./examples/describe HuggingFaceTB/SmolVLM-256M-Instruct photo.jpg
package main

import (
	"context"
	"fmt"
	"image"
	"log"
	"os"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/hub"
	"github.com/heddle/heddle/llm/images"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: describe MODEL IMAGE")
	}
	if err := describe(context.Background(), os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func describe(ctx context.Context, name, path string) error {
	photo, err := images.ReadFile(path)
	if err != nil {
		return err
	}
	model, err := hub.Open(ctx, name, nil, nil) // with its projector
	if err != nil {
		return err
	}
	defer model.Close()

	for _, question := range []string{"Describe this image in one sentence.", "What colours does it have?"} {
		messages := []llm.Message{{Role: llm.RoleUser, Content: question, Images: []image.Image{photo}}}
		reply, err := llm.Collect(model.Chat(ctx, messages, &llm.GenerateOptions{MaxTokens: 40}))
		if err != nil {
			return err
		}
		fmt.Printf("%s\n%s\n(%d of %d tokens came from the cache)\n", question, reply.Content, reply.Usage.Reused, reply.Usage.Prompt)
	}
	return nil
}
