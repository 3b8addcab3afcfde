// Chat talks with a model in the terminal, and prints each reply as it is written.
//
//	go run ./examples/chat model.gguf
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"

	"github.com/heddle/heddle/llm"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: chat MODEL.gguf")
	}
	if err := chat(context.Background(), os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func chat(ctx context.Context, path string) error {
	model, err := llm.Open(ctx, path, nil)
	if err != nil {
		return err
	}
	defer model.Close()

	var messages []llm.Message
	lines := bufio.NewScanner(os.Stdin)
	for fmt.Print("> "); lines.Scan(); fmt.Print("\n> ") {
		// The whole chat is sent each time; the cache spares computing it again.
		messages = append(messages, llm.Message{Role: llm.RoleUser, Content: lines.Text()})
		reply := llm.Message{Role: llm.RoleAssistant}
		for piece, err := range model.Chat(ctx, messages, &llm.GenerateOptions{Temperature: 0.7, MinP: 0.05}) {
			if err != nil {
				return err
			}
			fmt.Print(piece.Text)
			reply.Content += piece.Text
		}
		messages = append(messages, reply)
	}
	return lines.Err()
}
