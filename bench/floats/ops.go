package main

import (
	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

// awkward has ops at shapes that leave most lanes of a plain vector loop empty.
// peers.py has the same under each name.
var awkward = []struct {
	name, title string
	shape       []int
	apply       func(g *graph.Graph, x graph.Value) graph.Value
}{
	{"op-conv", "Conv1D of one channel, 101 taps", []int{1, 1, 1 << 20}, func(g *graph.Graph, x graph.Value) graph.Value {
		return x.Conv1D(graph.Const(g, normal(101), 1, 1, 101), nil)
	}},
	{"op-softmax", "Softmax of rows of 2", []int{1 << 19, 2}, func(_ *graph.Graph, x graph.Value) graph.Value {
		return x.Softmax()
	}},
	{"op-resize", "Bilinear resizing of one channel", []int{1, 1, 512, 512}, func(_ *graph.Graph, x graph.Value) graph.Value {
		return x.Interpolate(graph.Bilinear, 1024, 1024)
	}},
	{"op-pairs", "Rows of 2 times a pair", []int{1 << 19, 2}, func(g *graph.Graph, x graph.Value) graph.Value {
		return x.Mul(graph.Const(g, normal(2), 2))
	}},
	{"op-sin", "Sin of values near a million", []int{1 << 20}, func(_ *graph.Graph, x graph.Value) graph.Value {
		return x.Scale(1e6).Sin()
	}},
}

func awkwardOps(device backend.Device, rounds int, chosen func(string) bool, peer func(name, work string) contestant) {
	for _, op := range awkward {
		if chosen(op.name) {
			g := graph.New()
			x := g.Input(tensor.F32, op.shape...)
			contest(op.title, rounds, peer("ONNX Runtime", op.name), compiled("heddle", device, g, x, op.apply(g, x), false))
		}
	}
}
