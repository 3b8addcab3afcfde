package main

import (
	"context"
	_ "embed"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas32"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/bench/internal/ceiling"
	"github.com/heddle/heddle/examples/resnet/network"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

const (
	side              = 2048
	productOperations = 2 * side * side * side
)

func normal(n int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(rand.NormFloat64())
	}
	return values
}

// compiled times a network with its input and result copied in and out, as ONNX
// Runtime's call hands them over. A bare product, like BLAS, copies neither.
func compiled(name string, device backend.Device, g *graph.Graph, x, y graph.Value, copies bool) contestant {
	ctx := context.Background()
	r := must(must(g.Compile(ctx, device, nil, y)).NewRunner())
	input, result := normal(x.Shape().Elements()), []float32(nil)
	check(graph.Set(r, x, input))
	if !copies {
		return local(name, func() { check(r.Run(ctx)) })
	}
	return local(name, func() {
		check(graph.Set(r, x, input))
		check(r.Run(ctx))
		result = must(graph.Get(r, y, result[:0]))
	})
}

func resNet(device backend.Device) contestant {
	g := graph.New()
	x := g.Input(tensor.F32, 1, 3, 224, 224)
	return compiled("heddle", device, g, x, network.ResNet18(x, network.Random(g, 1)), true)
}

func mlp(device backend.Device) contestant {
	const batch, width = 64, 1024
	g := graph.New()
	x, weight := g.Input(tensor.F32, batch, width), network.Random(g, 1)
	layer := func(x graph.Value) graph.Value {
		return x.Linear(weight("weight", width, width)).Add(weight("bias", width))
	}
	return compiled("heddle", device, g, x, layer(layer(layer(x).ReLU()).ReLU()), true)
}

// viT is the layers of ViT-B, over the 197 tokens of an image.
func viT(device backend.Device) contestant {
	const tokens, width, heads, layers = 197, 768, 12, 12
	g := graph.New()
	vector := func(size int) graph.Value { return graph.Const(g, normal(size), size) }
	values := normal(4 * width * width)
	for i := range values {
		values[i] /= 32
	}
	halves := make([]byte, 2*len(values))
	check(quant.Quantize(tensor.F16, halves, values))
	linear := func(x graph.Value, outputs int) graph.Value {
		weight := must(tensor.FromBytes(tensor.F16, halves[:2*outputs*x.Size(-1)], outputs, x.Size(-1)))
		return x.Linear(g.Weight(weight)).Add(vector(outputs))
	}
	norm := func(x graph.Value) graph.Value { return x.LayerNorm(vector(width), vector(width), 1e-5) }
	input := g.Input(tensor.F32, tokens, width)
	x := input
	for range layers {
		normed := norm(x)
		project := func() graph.Value { return linear(normed, width).Reshape(tokens, heads, width/heads) }
		x = linear(project().Attention(project(), project(), nil).Reshape(tokens, width), width).Add(x)
		x = linear(linear(norm(x), 4*width).GELU(), width).Add(x)
	}
	return compiled("heddle", device, g, input, x.Mean(0), true)
}

// encoder embeds texts of so many tokens, two of which the model adds.
func encoder(device backend.Device, path string, texts, tokens int) contestant {
	ctx := context.Background()
	model := must(llm.Open(ctx, path, &llm.Options{Devices: []backend.Device{device}}))
	batch := slices.Repeat([]string{strings.Repeat("word ", tokens-2)}, texts)
	return local("heddle "+filepath.Base(path), func() {
		_, usage, err := model.Embed(ctx, batch, nil)
		if check(err); usage.Prompt != texts*tokens {
			log.Fatalf("%s makes %d tokens of the texts, not %d", path, usage.Prompt, texts*tokens)
		}
	})
}

func product(device backend.Device, t tensor.Type) contestant {
	data := make([]byte, side*side*t.BlockBytes())
	check(quant.Quantize(t, data, normal(side*side)))
	g := graph.New()
	x := g.Input(tensor.F32, side, side)
	return compiled("heddle "+t.String(), device, g, x, x.Linear(g.Weight(must(tensor.FromBytes(t, data, side, side)))), false)
}

// peak does a product's arithmetic with no loads or stores, if there is such a loop.
func peak(device backend.Info) []contestant {
	loop, ok := ceiling.Floats[device.Features[0]]
	if !ok {
		return nil
	}
	return []contestant{local("FMA peak", func() { loop.Do(productOperations, device.Processors) })}
}

func gonum() contestant {
	square := func() blas32.General {
		return blas32.General{Rows: side, Cols: side, Stride: side, Data: normal(side * side)}
	}
	a, b, c := square(), square(), square()
	return local("gonum", func() { blas32.Gemm(blas.NoTrans, blas.NoTrans, 1, a, b, 0, c) })
}

//go:embed peers.py
var script string

// startPython returns a source of contestants that live in one Python process,
// which ends with this one.
func startPython(interpreter string, threads int) func(name, work string) contestant {
	cmd := exec.Command(interpreter, "-c", script, fmt.Sprint(threads), fmt.Sprint(turn.Seconds()))
	cmd.Env, cmd.Stderr = append(os.Environ(), fmt.Sprint("OPENBLAS_NUM_THREADS=", threads)), os.Stderr
	requests, replies := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	check(cmd.Start())
	return func(name, work string) contestant {
		return contestant{name, func() time.Duration {
			must(fmt.Fprintln(requests, work))
			var seconds float64
			if _, err := fmt.Fscan(replies, &seconds); err != nil {
				check(fmt.Errorf("%s gave no time for %s: %w", interpreter, work, err))
			}
			return time.Duration(seconds * float64(time.Second))
		}}
	}
}
