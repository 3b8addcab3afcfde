package gpu

import (
	"errors"
	"slices"

	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/backend/internal/gpu/driver"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
)

// These follow the layout of a mailbox in runtime/team.cu.
const (
	sumTile       = 4 * sumThreads
	letterBytes   = 2 * maxMembers * 4 * letterQuads * 8
	mailboxHeader = letterBytes + maxMembers*sumBlocks*wordBytes + alignment
)

// A teamSum is an AllReduce, with the addition that follows it if there is one.
type teamSum struct{ term, addend, out *op.Value }

func (teamSum) String() string { return "AllReduce" }

// sumRule makes each AllReduce a teamSum. It takes an addition only from the very
// next node, so that sums keep the order which all members agree on.
func sumRule(p *op.Program) fuse.Rule {
	return func(m *fuse.Match, n *op.Node) (op.Op, []*op.Value) {
		if _, ok := n.Op.(op.AllReduce); !ok {
			return nil, nil
		}
		m.Take(n)
		s := teamSum{out: n.Out[0]}
		if len(n.In) > 0 {
			s.term = n.In[0]
		}
		add, o := fuse.Consumer[op.Map](m, s.out)
		if add != nil && o.Func == op.Add && slices.Index(p.Nodes, add) == slices.Index(p.Nodes, n)+1 {
			other := add.In[1-slices.Index(add.In, s.out)]
			if other != s.out && other.State == nil && other.Dim == s.out.Dim && slices.Equal(other.Shape, s.out.Shape) {
				m.Take(add)
				s.addend, s.out = other, add.Out[0]
			}
		}
		return s, []*op.Value{s.out}
	}
}

var errDisbanded = errors.New("a device of the team failed, or did not answer in time; the program must be compiled again")

// A seat is an executable's place in a team: what all its sums have in common.
type seat struct {
	sumParams
	communicator *driver.Communicator // nil without the vendor's library
}

func (b *builder) sum(s teamSum) {
	seat, out := b.at.seat(), b.Tensor(s.out)
	params, elements := seat.sumParams, out.Shape.Elements()
	params.Out, params.Elements, params.Fault = out.Data, launch.Fixed(elements), b.Fault(errDisbanded)
	if s.out.Dim != nil {
		params.Elements = out.Leading.Times(out.Shape[1:].Elements())
	}
	var term, addend launch.Pointer
	if s.term != nil {
		term = b.Tensor(s.term).Data
	}
	if s.addend != nil {
		addend = b.Tensor(s.addend).Data
	}
	kernel := func(term, addend launch.Pointer) {
		params.Term, params.Addend = term, addend
		b.Launch(launch.Launch{
			Module: "runtime/team", Kernel: "all_reduce", Params: params,
			Grid: launch.Grid{min(launch.Blocks(elements, sumTile), sumBlocks)}, Threads: sumThreads,
		})
	}
	if seat.communicator == nil || elements*wordBytes < minCollectiveBytes {
		kernel(term, addend)
		return
	}

	// What the library cannot do, the kernel does as a team of one.
	params.Mailboxes[0], params.Rank, params.Members = params.Mailboxes[params.Rank], 0, 1
	params.RoundsDone = params.RoundsDone.Add(sumBlocks * wordBytes)
	if term == 0 {
		kernel(0, 0)
		term = out.Data
	}
	b.steps = append(b.steps, step{op: b.op, Launch: launch.Launch{Kernel: "collective"}, library: func(stream *driver.Stream) error {
		return seat.communicator.Sum(stream, out.Data, term, elements)
	}})
	if addend != 0 {
		kernel(out.Data, addend)
	}
}

// largestSum returns the elements of a program's largest sum, or 0 if it has none.
func largestSum(p *op.Program) (elements int64) {
	for _, n := range p.Nodes {
		if _, ok := n.Op.(op.AllReduce); ok {
			elements = max(elements, int64(n.Out[0].Shape.Elements()))
		}
	}
	return elements
}

// maxSlotBytes bounds the slots of a mailbox together. It gives two members 8 MiB
// to a round, which takes far longer to send than their meeting does.
const maxSlotBytes = 16 << 20

// mailboxSize returns the floats in a slot, and the bytes of a mailbox.
func mailboxSize(largestSum int64, members int) (capacity, bytes int64) {
	const stripe = sumBlocks * sumTile
	slots := 2 * int64(max(members-1, 1))
	capacity = min(roundUp(largestSum, sumTile), maxSlotBytes/wordBytes/slots/stripe*stripe)
	return capacity, mailboxHeader + min(slots*roundUp(largestSum, sumTile)*wordBytes, maxSlotBytes)
}
