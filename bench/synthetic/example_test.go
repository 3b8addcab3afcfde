package synthetic_test

import (
	"fmt"
	"log"

	"github.com/heddle/heddle/bench/synthetic"
	"github.com/heddle/heddle/gguf"
)

func ExampleFS() {
	f, err := gguf.OpenFS(synthetic.FS(), "llama-8b:q4_k_m")
	if err != nil {
		log.Fatal(err)
	}
	defer f.Close()
	t, _ := f.Tensor("blk.0.ffn_down.weight")
	fmt.Println(t.Type(), t.Shape())
	// Output: Q6_K [4096 14336]
}
