package lower

import (
	"slices"

	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

const chainInputs, chainSteps = 4, 12

type chainParams struct {
	count, rank, inputs, length int32
	sizes                       axes
	strides                     [chainInputs]axes
	steps                       [chainSteps]chainStep
}

type chainStep struct {
	function, integers int32
	args               [3]int32
}

func chain(c fuse.Chain) Dispatch {
	sizes, strides := c.Walk()
	p := chainParams{rank: int32(len(sizes)), inputs: int32(len(c.Inputs)), length: int32(len(c.Steps)), sizes: axesOf(sizes)}
	for i := range c.Inputs {
		p.strides[i] = axesOf(strides[i])
	}
	for i, s := range c.Steps {
		p.steps[i] = chainStep{int32(s.Func), flag(s.Type == tensor.I32), [3]int32{int32(s.Args[0]), int32(s.Args[1]), int32(s.Args[2])}}
	}
	unused := slices.Repeat(c.Inputs[:1], chainInputs-len(c.Inputs))
	return dispatch("run_chain", slices.Concat([]*op.Value{c.Output}, c.Inputs, unused), func(counts []int) (chainParams, Grid) {
		p.count = int32(c.Output.Elements(counts))
		return p, threadEach(int(p.count))
	})
}
