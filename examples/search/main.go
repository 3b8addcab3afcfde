// Search is a server that answers questions from a folder of text. One model
// finds the passages nearest to a question, and another answers from them.
//
//	go run ./examples/search -embed minilm.gguf -chat smollm2.gguf docs
//	curl 'localhost:8080/ask?q=What+is+a+page'
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/heddle/heddle/llm"
)

func main() {
	embedder := flag.String("embed", "", "the embedding model's `file`")
	chat := flag.String("chat", "", "the chat model's `file`")
	address := flag.String("listen", "localhost:8080", "the `address` to serve on")
	flag.Parse()
	if *embedder == "" || *chat == "" || flag.NArg() != 1 {
		log.Fatal("usage: search -embed MODEL.gguf -chat MODEL.gguf FOLDER")
	}
	log.Fatal(serve(context.Background(), *embedder, *chat, flag.Arg(0), *address))
}

func serve(ctx context.Context, embedderPath, chatPath, folder, address string) error {
	// The two models share the CPU's workers.
	embedder, err := llm.Open(ctx, embedderPath, nil)
	if err != nil {
		return err
	}
	defer embedder.Close()
	chat, err := llm.Open(ctx, chatPath, nil)
	if err != nil {
		return err
	}
	defer chat.Close()
	index, err := newIndex(ctx, embedder, os.DirFS(folder))
	if err != nil {
		return err
	}

	http.Handle("GET /ask", answerer{index, chat})
	log.Printf("serving %d passages on http://%s/ask?q=", len(index.passages), address)
	return (&http.Server{Addr: address, ReadHeaderTimeout: 10 * time.Second}).ListenAndServe()
}

type answerer struct {
	index *index
	chat  *llm.Model
}

// ServeHTTP needs no lock or queue: concurrent requests share the models' steps,
// and a client that leaves cancels its own.
func (a answerer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	question := r.FormValue("q")
	if question == "" {
		http.Error(w, "ask with ?q=", http.StatusBadRequest)
		return
	}
	found, err := a.index.nearest(r.Context(), question, 3)
	if err != nil {
		fail(w, err)
		return
	}
	var notes, sources strings.Builder
	for _, p := range found {
		fmt.Fprintf(&notes, "%s\n\n", p.text)
		fmt.Fprintf(&sources, "%s:%d\n", p.file, p.line)
	}
	messages := []llm.Message{
		{Role: llm.RoleSystem, Content: "Answer the question briefly, from the notes alone."},
		{Role: llm.RoleUser, Content: "Notes:\n" + notes.String() + "Question: " + question},
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	for piece, err := range a.chat.Chat(r.Context(), messages, &llm.GenerateOptions{MaxTokens: 256}) {
		if err != nil {
			fail(w, err)
			return
		}
		io.WriteString(w, piece.Text)
		http.NewResponseController(w).Flush()
	}
	fmt.Fprintf(w, "\n\nSources:\n%s", &sources)
}

func fail(w http.ResponseWriter, err error) {
	status := http.StatusInternalServerError
	switch {
	case errors.Is(err, llm.ErrBusy):
		status = http.StatusServiceUnavailable
	case errors.Is(err, llm.ErrTooLong):
		status = http.StatusBadRequest
	}
	http.Error(w, err.Error(), status)
}
