// Index is a vector index that takes new rows. They lie packed and quantized on the
// device, so a search is as fast as a product by a weight.
//
//	go run ./examples/index
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

// The index grows by a block at a time.
const width, blockRows, results = 384, 4096, 3

type index struct {
	adding, searching                   *graph.Program
	place, row, query, used, score, top graph.Value
	blocks                              []block
	rows                                int
}

// A block is two runners that share one copy of the matrix.
type block struct{ adder, searcher *graph.Runner }

func newIndex(ctx context.Context, device backend.Device) (x index, err error) {
	matrix := graph.NewMatrix(tensor.Q8_0, blockRows, width)

	g := graph.New()
	x.place, x.row = g.Input(tensor.I32, 1), g.Input(tensor.F32, 1, width)
	g.State(matrix).StoreRows(x.place, x.row)
	if x.adding, err = g.Compile(ctx, device, nil); err != nil {
		return x, err
	}

	g = graph.New()
	x.query, x.used = g.Input(tensor.F32, width), g.Input(tensor.I32)
	scores := x.query.Linear(g.State(matrix))
	x.score, x.top = g.Range(blockRows).Less(x.used).Where(scores, g.Scalar(float32(math.Inf(-1)))).TopK(results)
	x.searching, err = g.Compile(ctx, device, nil, x.score, x.top)
	return x, err
}

func (x *index) add(ctx context.Context, vector []float32) (err error) {
	if x.rows == len(x.blocks)*blockRows {
		var b block
		if b.adder, err = x.adding.NewRunner(); err != nil {
			return err
		}
		if b.searcher, err = x.searching.NewRunner(b.adder); err != nil {
			return errors.Join(err, b.adder.Close())
		}
		x.blocks = append(x.blocks, b)
	}
	r := x.blocks[len(x.blocks)-1].adder
	if err := cmp.Or(graph.Set(r, x.place, []int32{int32(x.rows % blockRows)}), graph.Set(r, x.row, vector)); err != nil {
		return err
	}
	if err = r.Run(ctx); err == nil {
		x.rows++
	}
	return err
}

type match struct {
	row   int
	score float32
}

// search returns the rows whose products with the query are the greatest.
func (x *index) search(ctx context.Context, query []float32) (best []match, err error) {
	for i, b := range x.blocks {
		r, used := b.searcher, min(x.rows-i*blockRows, blockRows)
		var scores [results]float32
		var rows [results]int32
		if err := cmp.Or(graph.Set(r, x.query, query), graph.Set(r, x.used, []int32{int32(used)}), r.Run(ctx),
			graph.GetAt(r, x.score, 0, scores[:]), graph.GetAt(r, x.top, 0, rows[:])); err != nil {
			return nil, err
		}
		for k := range min(results, used) {
			best = append(best, match{i*blockRows + int(rows[k]), scores[k]})
		}
	}
	slices.SortFunc(best, func(a, b match) int { return cmp.Compare(b.score, a.score) })
	return best[:min(results, len(best))], nil
}

// vector stands for the embedding of a text.
func vector(text int) []float32 {
	r, v := rand.New(rand.NewPCG(uint64(text), 0)), make([]float32, width)
	for i := range v {
		v[i] = float32(r.NormFloat64() / math.Sqrt(width))
	}
	return v
}

func main() {
	ctx := context.Background()
	device, err := cpu.Open(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer device.Close()
	x, err := newIndex(ctx, device)
	if err != nil {
		log.Fatal(err)
	}
	for _, rows := range []int{100, 10_000} {
		for x.rows < rows {
			if err := x.add(ctx, vector(x.rows)); err != nil {
				log.Fatal(err)
			}
		}
		best, err := x.search(ctx, vector(rows-7))
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("of %d rows, the nearest to row %d is row %d\n", x.rows, rows-7, best[0].row)
	}
}
