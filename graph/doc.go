// Package graph builds tensor computations and runs them on any backend.
//
// A [Graph] records operations on [Value]s. [Graph.Compile] loads the weights
// and gives a [Program], which is immutable and may serve many goroutines. Each
// of them makes a [Runner], which holds the memory of one run:
//
//	g := graph.New()
//	x := g.Input(tensor.F32, g.Dim(64), 784) // up to 64 rows
//	y := x.Linear(g.Weight(w1)).GELU().Linear(g.Weight(w2)).Softmax()
//	p, err := g.Compile(ctx, device, nil, y)
//	r, err := p.NewRunner()
//	err = graph.Set(r, x, pixels)
//	err = r.Run(ctx)
//	scores, err = graph.Get(r, y, scores)
//
// Operations do not return errors. The graph keeps the first one, with the line
// that caused it, and Compile reports it.
//
// Axes are in NumPy's order, and a negative axis counts from the last. Values
// are F32 or I32; weights may be of any type in package quant. The leading axis
// of a value may vary from run to run (see [Graph.Dim]), and an operation keeps
// it in front: it can be indexed, reduced or broadcast against, but not moved,
// sliced, padded or joined. Where an operation is silent, it follows PyTorch.
package graph
