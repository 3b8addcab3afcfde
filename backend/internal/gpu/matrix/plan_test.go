package matrix

import (
	"testing"

	"github.com/heddle/heddle/backend/internal/gpu/kernels"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/tensor"
)

var h100 = launch.Target{Arch: 90, Wave: 32, Multiprocessors: 132, SharedBytes: 227 << 10}

func testJob(target launch.Target, t tensor.Type, rows, columns, tokens int, gated bool) *job {
	l := newLayout(t, tensor.Shape{rows, columns})
	j := &job{products: products{Count: 1, KTiles: int32(l.kTiles)}, target: target, tokens: tokens, layouts: []layout{l}}
	if gated {
		j.Count, j.Gated, j.layouts = 2, 1, []layout{l, l}
	}
	return j
}

func (j *job) testDivision(t *testing.T) division {
	b, err := j.planBlock()
	if err != nil {
		t.Fatal(err)
	}
	_, nTiles := j.assignBlocks(2 * b.pairs / j.sides())
	return j.newDivision(b, nTiles)
}

// Sharing describes how a card without Hopper's instructions divides the largest product of a bucket.
func Sharing(t *testing.T, multiprocessors, rows, columns, tokens int, gated bool) string {
	target := launch.Target{Arch: 80, Wave: 32, Multiprocessors: multiprocessors, SharedBytes: 99 << 10}
	d := testJob(target, tensor.Q4_K, rows, columns, tokens, gated).testDivision(t)
	switch o := d.choose(launch.Blocks(tokens, groupTokens), 1)[0]; {
	case o.ways == 1:
		return "whole output tiles"
	case o.rounds > 0:
		return "whole output tiles and then runs"
	case o.straddles():
		return "runs that straddle output tiles"
	}
	return "even runs"
}

// A bucket also serves smaller counts than it was cut for, within the same grid and memory.
func TestPlansHoldEveryCount(t *testing.T) {
	for _, shape := range [][2]int{{16, 256}, {4096, 4096}, {6144, 4096}, {4096, 14336}, {128256, 2048}} {
		for _, tokens := range []int{9, 32, 33, 64, 256, 1100, 2048, 8192} {
			d := testJob(h100, tensor.Q6_K, shape[0], shape[1], tokens, false).testDivision(t)
			p := d.plan(tokens)
			for count := 1; count <= tokens; count++ {
				c := p.Each[min((int(p.Most)-count)/int(p.Step), len(p.Each)-1)]
				o := d.option(launch.Blocks(count, groupTokens), int(c.Groups), int(c.Ways))
				fits := max(o.sharers, min(o.rounds, 1)*d.blocks) <= p.blocks && o.groups <= p.groups && o.ways <= d.grains
				if !fits || o.ways > 1 && p.joined == 0 || tokens > narrowTokens && o.groups < narrowGroups {
					t.Fatalf("%v, %d of %d tokens: %+v is outside the plan", shape, count, tokens, o)
				}
			}
		}
	}
}

// The stand-in has one size of shared memory, and never takes Hopper's path.
func TestBlocksFitEveryCard(t *testing.T) {
	for name, target := range map[string]launch.Target{
		"T4":   {Arch: 75, Wave: 32, Multiprocessors: 40, SharedBytes: 64 << 10},
		"A100": {Arch: 80, Wave: 32, Multiprocessors: 108, SharedBytes: 163 << 10},
		"L4":   {Arch: 89, Wave: 32, Multiprocessors: 58, SharedBytes: 99 << 10},
		"H100": h100,
	} {
		for _, f := range kernels.Formats {
			typ := f.Type
			for _, assignments := range []int{1, 100} {
				if k, shared := planGrouped(target, newLayout(typ, tensor.Shape{16, 256}), assignments); shared == 0 || shared > target.SharedBytes {
					t.Fatalf("%s, %v: %s takes %d bytes", name, typ, k.name, shared)
				}
			}
			for tokens := 1; tokens <= 300; tokens++ {
				j := testJob(target, typ, 4096, 14336, tokens, tokens%2 == 0)
				b, err := j.planBlock()
				if err != nil || b.widest == 0 || b.rings[b.widest-1].bytes > target.SharedBytes || target.Arch == hopper && b.pairs != outTilePairs {
					t.Fatalf("%s, %v, %d tokens: gemm's block is %+v: %v", name, typ, tokens, b, err)
				}
				if m, ok := j.planMatvec(); ok && m.shared > target.SharedBytes {
					t.Fatalf("%s, %v, %d tokens: matvec takes %d bytes", name, typ, tokens, m.shared)
				}
			}
		}
	}
}
