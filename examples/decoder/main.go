// Decoder is a Llama written against package graph alone, as you would write a
// family that heddle lacks. It gets the same fused kernels as package llm.
//
// It tells a story with a SentencePiece model, such as Andrej Karpathy's tinyllamas:
//
//	go run ./examples/decoder stories260K.gguf
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"os"
	"strings"

	"github.com/heddle/heddle/backend/auto"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

const (
	pages      = 2
	startToken = 1
	epsilon    = 1e-5
)

// llama returns the likeliest token to follow each of the batch's.
func llama(g *graph.Graph, file *gguf.File, tokens graph.Value, batch graph.Batch) (graph.Value, error) {
	layers, err1 := gguf.Get[int](file.Metadata, "llama.block_count")
	size, err2 := gguf.Get[int](file.Metadata, "llama.rope.dimension_count")
	if err := errors.Join(err1, err2); err != nil || size < 2 {
		return graph.Value{}, errors.Join(errors.New("this is not a Llama"), err)
	}
	weight := func(format string, args ...any) graph.Value {
		t, _ := file.Tensor(fmt.Sprintf(format, args...) + ".weight")
		return g.Weight(t) // a missing one becomes the graph's error
	}
	rates := make([]float32, size/2)
	for i := range rates {
		rates[i] = float32(math.Pow(10000, -2*float64(i)/float64(size)))
	}
	frequencies := graph.Const(g, rates, len(rates))

	x := weight("token_embd").Gather(0, tokens)
	for i := range layers {
		layer := func(name string) graph.Value { return weight("blk.%d.%s", i, name) }
		h := x.RMSNorm(layer("attn_norm"), epsilon)
		heads := func(name string) graph.Value {
			y := h.Linear(layer(name))
			return y.Reshape(-1, y.Size(1)/size, size)
		}
		q := heads("attn_q").RoPE(batch.Positions, frequencies, nil)
		k := heads("attn_k").RoPE(batch.Positions, frequencies, nil)
		cache := g.State(graph.NewCache(pages, k.Size(1), size)).WriteCache(k, heads("attn_v"), batch)
		mixed := q.PagedAttention(cache, batch, nil).Reshape(-1, q.Size(1)*size)
		x = x.Add(mixed.Linear(layer("attn_output")))

		h = x.RMSNorm(layer("ffn_norm"), epsilon)
		x = x.Add(h.Linear(layer("ffn_gate")).SiLU().Mul(h.Linear(layer("ffn_up"))).Linear(layer("ffn_down")))
	}
	return x.RMSNorm(weight("output_norm"), epsilon).Linear(weight("output")).ArgMax(-1), g.Err()
}

func tell(ctx context.Context, w io.Writer, path string) error {
	file, err := gguf.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	pieces, err := gguf.Get[[]string](file.Metadata, "tokenizer.ggml.tokens")
	if err != nil {
		return err
	}
	device, err := auto.Open("auto", nil)
	if err != nil {
		return err
	}
	defer device.Close()

	g := graph.New()
	token, position := g.Input(tensor.I32, 1), g.Input(tensor.I32, 1)
	batch := graph.Batch{
		Sequences: graph.Const(g, []int32{0}, 1),
		Positions: position,
		Pages:     graph.Const(g, []int32{0, 1}, 1, pages),
	}
	next, err := llama(g, file, token, batch)
	if err != nil {
		return err
	}
	program, err := g.Compile(ctx, device, nil, next)
	if err != nil {
		return err
	}
	defer program.Close()
	r, err := program.NewRunner()
	if err != nil {
		return err
	}
	defer r.Close()

	latest := []int32{startToken}
	for i := range int32(pages * graph.PageSize) {
		err := errors.Join(graph.Set(r, token, latest), graph.Set(r, position, []int32{i}), r.Run(ctx), graph.GetAt(r, next, 0, latest))
		if err != nil {
			return err
		}
		fmt.Fprint(w, strings.NewReplacer("▁", " ", "<0x0A>", "\n").Replace(pieces[latest[0]]))
	}
	_, err = fmt.Fprintln(w)
	return err
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: decoder MODEL.gguf")
	}
	if err := tell(context.Background(), os.Stdout, os.Args[1]); err != nil {
		log.Fatal(err)
	}
}
