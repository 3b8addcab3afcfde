package graph

import (
	"errors"
	"fmt"

	"github.com/heddle/heddle/internal/op"
)

// Borrow declares an input that is an output of another graph, at its largest. It is
// read where it lies, so one program can follow another with no copy and no wait for the host.
//
// Compile both for the same device, give [Program.NewRunner] the other's runner to
// share with, and start each run after that runner's.
func (g *Graph) Borrow(output Value) Value {
	if output.v == nil || output.g == g {
		return g.fail(errors.New("Borrow: the value must be a valid one of another graph"))
	}
	x := g.Input(output.Type(), output.Shape()...)
	if g.borrowed == nil {
		g.borrowed = map[*op.Value]Value{}
	}
	g.borrowed[x.v] = output
	return x
}

// lender returns the output that fills a place, if it is a borrowed input's.
func (p *Program) lender(b *place) (output Value, ok bool) {
	output, ok = p.borrowed[b.value]
	return output, ok && p.places[b.value] == b
}

// findOutput returns the buffer in which another runner keeps the output that a place borrows.
func findOutput(output Value, b *place, share []*Runner) (*sharedBuffer, error) {
	for _, other := range share {
		if other == nil || other.program == nil || other.program.graph != output.g {
			continue
		}
		switch theirs := other.program.places[other.program.outputs[output.v]]; {
		case theirs == nil:
		case theirs.device != b.device:
			return nil, fmt.Errorf("cannot borrow %v: it is on %s, not on %s", output, theirs.device.Info().Name, b.device.Info().Name)
		default:
			return other.buffers[theirs.index], nil
		}
	}
	return nil, fmt.Errorf("cannot borrow %v: no runner to share with has it as an output", output)
}
