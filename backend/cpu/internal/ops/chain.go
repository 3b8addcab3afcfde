package ops

import (
	"slices"

	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/internal/fuse"
)

// chainBlock is how many elements go through all of a chain's functions before
// the next do. A few such blocks fit the L1 cache, so memory is read
// and written once however long the chain is.
const chainBlock = 1024

func (b builder) chain() {
	c := b.Op.(fuse.Chain)
	sizes, strides := c.Walk()
	inputs := make([]strided, len(c.Inputs))
	for i, v := range c.Inputs {
		inputs[i] = strided{b.floats(v), sizes, strides[i]}
	}
	out, size := b.floats(c.Output), min(chainBlock, c.Output.Shape.Elements())
	homes, count := chainHomes(c)
	blocks := b.workerScratch(count * size)
	// A worker's table of the current block of each input and result. The spare
	// entries keep two workers' tables out of one cache line.
	tables := make([][][]float32, b.Workers)
	for i := range tables {
		tables[i] = make([][]float32, len(homes), len(homes)+step.Alignment/16)
	}

	b.eachRange(c.Output.Elements, len(c.Steps), func(worker, lo, hi int) {
		values := tables[worker]
		for ; lo < hi; lo += size {
			n := min(size, hi-lo)
			for i := range inputs {
				values[i] = inputs[i].view(b.k, blocks[worker][homes[i]*size:][:n], lo)
			}
			for i, s := range c.Steps {
				dst := out[lo : lo+n]
				if i < len(c.Steps)-1 {
					dst = blocks[worker][homes[len(inputs)+i]*size:][:n]
				}
				b.k.Map(s.Func, s.Type, dst, values[s.Args[0]], values[s.Args[1]], values[s.Args[2]])
				values[len(inputs)+i] = dst
			}
		}
	})
}

// chainHomes gives each input and result one of count blocks, reusing those whose
// contents no later step reads.
func chainHomes(c fuse.Chain) (homes []int, count int) {
	for ; count < len(c.Inputs); count++ {
		homes = append(homes, count)
	}
	for i := range c.Steps {
		var live []int
		for _, later := range c.Steps[i+1:] {
			for _, arg := range later.Args[:later.Func.Arity()] {
				if arg < len(homes) {
					live = append(live, homes[arg])
				}
			}
		}
		home := 0
		for slices.Contains(live, home) {
			home++
		}
		homes, count = append(homes, home), max(count, home+1)
	}
	return homes, count
}
