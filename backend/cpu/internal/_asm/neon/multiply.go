package main

import (
	"fmt"

	. "github.com/heddle/heddle/backend/cpu/internal/_asm/a64"
	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/backend/cpu/internal/matrix"
	"github.com/heddle/heddle/backend/cpu/internal/packed"
)

// A tile multiplies a panel by some tokens of one group.
type tile struct {
	generator
	tokens   int
	expanded bool
}

func (g generator) multiply() {
	frameBytes := g.ExpandedPlanes() * g.PlaneBytes()
	g.begin("multiply", "adds the products of packed blocks and a power of two of tokens to a tile.", frameBytes,
		"out *float32", "panel *byte", "group *byte", "blocks int", "tokens int")
	g.Go("MOVD $header-%d(SP), %v", frameBytes, header)
	g.setCodeConstants()
	for n := 1; n < g.TokenGroup; n *= 2 {
		more := fmt.Sprint("over", n)
		g.Go("CMP $%d, %v", n, count)
		g.Go("BHI %s", more)
		tile{g, n, false}.emit()
		g.Label(more)
	}
	tile{g, g.TokenGroup, false}.emit()
}

func (g generator) multiplyExpanded() {
	g.begin("multiplyExpanded", "adds the products of expanded blocks and a whole group of tokens to a tile.", 0,
		"out *float32", "panel *byte", "group *byte", "blocks int")
	tile{g, g.TokenGroup, true}.emit()
}

// of returns the first of a token's two registers.
func of(first V, token int) V { return first + halves*V(token) }

func (t tile) emit() {
	for i := range t.tokens {
		t.Set(token+R(i), group, i*t.TokenBytes())
	}
	t.Repeat(blocks, "block", func() {
		if t.expanded {
			t.Set(header, src, 0)
			t.Advance(src, t.ExpandedPlanes()*t.PlaneBytes())
		} else {
			t.Set(scales, header, 0)
			t.expandHeader(scales)
		}
		sums, free := runSums, blockSums
		if t.Grouped() {
			sums, free = blockSums, runSums
			t.Set(scales, header, t.ScalePlane(0)*t.PlaneBytes())
			t.File.Zero(blockSums, halves*t.tokens)
		}
		t.eachChunk(t.chunk)
		if t.level == isa.I8MM {
			t.separateTokens(free, sums)
			sums = free
		}
		t.finish(sums)
	})
	t.Go("RET")
}

func (t tile) chunk() {
	for i := range t.tokens {
		t.Take2(of(tokens, i), token+R(i))
	}
	for first := 0; first < packed.ChunkQuads; first += t.Run {
		t.File.Zero(runSums, halves*t.tokens)
		if t.level == isa.I8MM {
			t.matrixRun(first)
		} else {
			t.dotRun(first)
		}
	}
	if !t.expanded {
		t.Advance(src, t.ChunkBytes())
	}
}

// dotRun adds up a run with a lane for each row, and scales it.
func (t tile) dotRun(first int) {
	for quad := first; quad < first+t.Run; quad++ {
		if t.expanded {
			t.Take2(weights, src)
		} else {
			t.unpack(weights, quad)
		}
		for i := range t.tokens {
			t.dot(of(runSums, i), of(tokens, i)+V(quad/4), quad%4)
		}
	}
	if t.Grouped() {
		t.Take2(weights, scales)
		for v := range V(halves * t.tokens) {
			t.Do(Mla, blockSums+v, runSums+v, weights+v%halves)
		}
	}
}

// dot adds the products of a plane and one lane of x to a token's sums.
func (t tile) dot(sums, x V, lane int) {
	if t.level == isa.SDOT {
		for half := range V(halves) {
			t.With(SdotLane, lane, sums+half, weights+half, x)
		}
		return
	}
	const quad = weights + halves
	t.With(DupLane, lane, quad, x)
	for half := range V(halves) {
		t.Do(Smull, spare, weights+half, quad)
		t.Do(Smull2, spare+1, weights+half, quad)
		t.Do(AddpH, spare, spare, spare+1) // at most 2·128·127
		t.Do(Sadalp, sums+half, spare)
	}
}

// rowPairs is the number of vectors that two tokens' sums take in a matrixRun.
const rowPairs = 2 * halves

// matrixRun is like dotRun, but each vector of sums is two tokens by two rows.
func (t tile) matrixRun(first int) {
	for quad := first; quad < first+t.Run; quad += 2 {
		t.Take2(weights, src)
		t.Take2(weights+halves, src)
		for i := 0; i < t.tokens; i += 2 {
			t.Do([]Op{Zip1D, Zip2D}[quad/2%2], spare, of(tokens, i)+V(quad/4), of(tokens, i+1)+V(quad/4))
			for pair := range V(rowPairs) {
				t.Do(Smmla, of(runSums, i)+pair, spare, weights+pair)
			}
		}
	}
	for pair := V(0); pair < rowPairs && t.Grouped(); pair++ {
		t.Go("VLD1R.P 8(%v), [V%d.D2]", scales, weights+pair)
		for i := 0; i < t.tokens; i += 2 {
			t.Do(Mla, of(blockSums, i)+pair, of(runSums, i)+pair, weights+pair)
		}
	}
}

// separateTokens turns a matrixRun's sums into a dotRun's.
func (t tile) separateTokens(to, from V) {
	for i := 0; i < t.tokens; i += 2 {
		for half := range V(halves) {
			pairs := of(from, i) + 2*half
			t.Do(Zip1D, of(to, i)+half, pairs, pairs+1)
			t.Do(Zip2D, of(to, i+1)+half, pairs, pairs+1)
		}
	}
}

// finish adds a block's sums to the output. Each token's pointer has reached its scale.
func (t tile) finish(sums V) {
	const d, dMin, scale, out = weights, weights + halves, tokens, spare
	t.Load2(d, header, packed.DPlane*t.PlaneBytes())
	if t.HasMin {
		t.Load2(dMin, header, packed.DMinPlane*t.PlaneBytes())
	}
	for i := range t.tokens {
		y, x := of(sums, i), token+R(i)
		for half := range V(halves) {
			t.Do(Scvtf, y+half, y+half)
			t.Do(Fmul, y+half, y+half, d+half)
		}
		if t.HasMin {
			t.applyMinimums(y, dMin, x)
		}
		t.Go("FMOVS (%v), F%d", x, scale)
		t.Load2(out, dst, 4*matrix.TileWidth*i)
		for half := range V(halves) {
			t.With(FmlaLane, 0, out+half, y+half, scale)
		}
		t.Store2(out, dst, 4*matrix.TileWidth*i)
		t.Advance(x, t.GroupBytes()-t.ScaleAt())
	}
}

// applyMinimums subtracts DMin·Σ minimum·(a group's sum of activations) from y.
func (t tile) applyMinimums(y, dMin V, x R) {
	const groupSums, minimums, total = tokens, tokens + halves, spare
	if !t.Grouped() {
		t.Go("FMOVS %d(%v), F%d", t.SumsAt()-t.ScaleAt(), x, groupSums)
		for half := range V(halves) {
			t.With(FmlaLane, 0, y+half, dMin+half, groupSums) // the minimum is −1
		}
		return
	}
	t.Go("FMOVQ %d(%v), F%d", t.SumsAt()-t.ScaleAt(), x, groupSums)
	t.File.Zero(total, halves)
	for g := range t.Groups() {
		if g%2 == 0 {
			t.Load2(minimums, header, t.MinPlane(g/2)*t.PlaneBytes())
		}
		t.With(SmlalLane, g, total, minimums+V(g%2), groupSums)
		t.With(Smlal2Lane, g, total+1, minimums+V(g%2), groupSums)
	}
	for half := range V(halves) {
		t.Do(Scvtf, total+half, total+half)
		t.Do(Fmls, y+half, total+half, dMin+half)
	}
}
