// Redact replaces the names of people, places and organizations in its input with their labels.
//
//	echo 'Ada Lovelace lived in London.' | go run ./examples/redact -m dslim/bert-base-NER
//	[PER] lived in [LOC].
package main

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/hub"
)

func main() {
	name := flag.String("m", "dslim/bert-base-NER", "a `model` that tags: a name on Hugging Face, a folder or a GGUF file")
	flag.Parse()
	ctx := context.Background()
	m, err := hub.Open(ctx, *name, nil, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close()

	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		entities, _, err := m.Tag(ctx, []string{lines.Text()}, nil)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(redact(lines.Text(), entities[0]))
	}
	if err := lines.Err(); err != nil {
		log.Fatal(err)
	}
}

func redact(text string, entities []llm.Entity) string {
	var out strings.Builder
	done := 0
	for _, e := range entities {
		fmt.Fprintf(&out, "%s[%s]", text[done:e.Start], e.Label)
		done = e.End
	}
	return out.String() + text[done:]
}
