package bench_test

import (
	"context"
	"fmt"
	"log"

	"github.com/heddle/heddle/bench"
	"github.com/heddle/heddle/bench/synthetic"
	"github.com/heddle/heddle/llm"
)

func ExampleTimer() {
	ctx, work := context.Background(), bench.Work{Decode: 16, Streams: 4}
	options := work.Options()
	m, err := llm.OpenFS(ctx, synthetic.FS(), "llama-tiny:q4_k_m", &options)
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close()
	timer, err := bench.NewTimer(ctx, m, work)
	if err != nil {
		log.Fatal(err)
	}
	tokensPerSecond, err := bench.Repeat(ctx, 5, timer.Decode)
	fmt.Println(tokensPerSecond > 0, err)
	// Output: true <nil>
}
