package ops

import (
	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/tensor"
)

const (
	maxChainSteps = len(chainParams{}.Steps)
	chainTile     = vectorWords * blockThreads // elements that a block takes at a time
)

func (l lowering) chain(c fuse.Chain) {
	elements := l.elements(c.Output)
	sizes, strides := c.Walk()
	p := chainParams{
		Out: launch.Address(l, c.Output), Elements: elements.Count, Walk: NewWalk(sizes, strides...),
		InputCount: int32(len(c.Inputs)), StepCount: int32(len(c.Steps)),
	}
	p.Adjacent = launch.Flag(len(sizes) > 0 && sizes[len(sizes)-1]%vectorWords == 0 && elements.Factor%vectorWords == 0)
	for i, v := range c.Inputs {
		p.Inputs[i] = launch.Address(l, v)
	}
	for i, s := range c.Steps {
		p.Steps[i] = chainStep{int32(s.Func), launch.Flag(s.Type == tensor.I32), [3]int32{int32(s.Args[0]), int32(s.Args[1]), int32(s.Args[2])}}
	}
	k := looping(l, "chain", "chain", launch.Blocks(elements.bound, chainTile), blockThreads, p)
	k.Shared = (len(c.Inputs) + len(c.Steps) - 1) * chainTile * wordBytes
	l.launchMain(k)
}
