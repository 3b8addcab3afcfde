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
	g.begin("adds the products of packed blocks and a power of two of tokens to a tile.", frameBytes,
		"out *float32", "panel *byte", "table *byte", "group *byte", "blocks int", "tokens int")
	g.Go("MOVD $header-%d(SP), %v", frameBytes, header)
	g.setCodeConstants()
	g.Repeat(blocks, "block", func() {
		g.Set(scales, header, 0)
		g.expandHeader(scales)
		for n := 1; n < g.TokenGroup; n *= 2 {
			more := fmt.Sprint("over", n)
			g.Go("CMP $%d, %v", n, count)
			g.Go("BHI %s", more)
			tile{g, n, false}.addBlock()
			g.Go("B done")
			g.Label(more)
		}
		tile{g, g.TokenGroup, false}.addBlock()
		g.Label("done")
	})
	g.Go("RET")
}

func (g generator) multiplyExpanded() {
	g.begin("adds the products of expanded blocks and a whole group of tokens to a tile.", 0,
		"out *float32", "panel *byte", "group *byte", "blocks int")
	g.Set(blocks, R(3), 0)
	g.Set(group, R(2), 0)
	g.Repeat(blocks, "block", func() {
		g.Set(header, src, 0)
		g.Advance(src, g.ExpandedPlanes()*g.PlaneBytes())
		tile{g, g.TokenGroup, true}.addBlock()
	})
	g.Go("RET")
}

// of returns the first of a token's two registers.
func of(first V, token int) V { return first + halves*V(token) }

// addBlock adds a block's products to the output, and moves past its chunks.
func (t tile) addBlock() {
	t.Set(scales, header, t.ScalePlane(0)*t.PlaneBytes())
	t.Set(start, group, 0)
	t.File.Zero(blockSums, halves*t.tokens)
	t.eachChunk(t.chunk)
	if t.level == isa.I8MM {
		t.separateTokens(runSums, blockSums)
		t.finish(runSums, blockSums)
	} else {
		t.finish(blockSums, runSums)
	}
}

func (t tile) chunk() {
	for i := range t.tokens {
		t.Go("FMOVQ %d(%v), F%d", i*t.TokenBytes(), group, of(tokens, i))
		t.Go("FMOVQ %d(%v), F%d", i*t.TokenBytes()+16, group, of(tokens, i)+1)
	}
	for run := range t.Runs() {
		t.File.Zero(runSums, halves*t.tokens)
		if t.level == isa.I8MM {
			t.matrixRun(run)
		} else {
			t.dotRun(run)
		}
	}
	t.Advance(group, t.GroupChunkBytes())
	if !t.expanded {
		t.Advance(src, t.ChunkBytes())
	}
}

// loadFloat loads the first lane of v from a token's chunk.
func (t tile) loadFloat(v V, base R, token, offset int) {
	t.Go("FMOVS %d(%v), F%d", token*t.TokenBytes()+offset, base, v)
}

// toFloat turns a run's sum into F32, times its group's scale if it has one.
func (t tile) toFloat(sum, scale V) {
	t.Do(Scvtf, sum, sum)
	if t.Grouped() {
		t.Do(Fmul, sum, sum, scale)
	}
}

// dotRun adds a run to the block's sums, with a lane for each row.
func (t tile) dotRun(run int) {
	for quad := run * t.Run; quad < (run+1)*t.Run; quad++ {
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
	}
	for i := range t.tokens {
		t.loadFloat(spare, group, i, t.ScaleAt(run))
		for half := range V(halves) {
			t.toFloat(of(runSums, i)+half, weights+half)
			t.With(FmlaLane, 0, of(blockSums, i)+half, of(runSums, i)+half, spare)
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
func (t tile) matrixRun(run int) {
	for quad := run * t.Run; quad < (run+1)*t.Run; quad += 2 {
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
	}
	for i := 0; i < t.tokens; i += 2 {
		t.loadFloat(spare, group, i, t.ScaleAt(run))
		t.loadFloat(spare+1, group, i+1, t.ScaleAt(run))
		t.Do(Zip1S, spare, spare, spare+1)
		t.Do(Zip1S, spare, spare, spare)
		for pair := range V(rowPairs) {
			t.toFloat(of(runSums, i)+pair, weights+pair)
			t.Do(Fmla, of(blockSums, i)+pair, of(runSums, i)+pair, spare)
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

// finish adds a block's sums to the output, by way of the registers from out on.
func (t tile) finish(sums, out V) {
	t.Load2(weights, header, packed.DPlane*t.PlaneBytes())
	for i := range t.tokens {
		t.Load2(of(out, i), dst, 4*matrix.TileWidth*i)
		for half := range V(halves) {
			t.Do(Fmla, of(out, i)+half, of(sums, i)+half, weights+half)
		}
	}
	if t.HasMin {
		t.eachChunk(func() { t.addMinimums(out) })
	}
	for i := range t.tokens {
		t.Store2(of(out, i), dst, 4*matrix.TileWidth*i)
	}
}

// addMinimums adds the terms of a chunk's minimums, which follow the scales.
func (t tile) addMinimums(out V) {
	add := FmlaLane // a type without groups has the minimum −1
	if t.Grouped() {
		add = FmlsLane
	}
	for sum := range t.Sums {
		t.Take2(weights, scales)
		for i := range t.tokens {
			t.loadFloat(spare, start, i, t.SumAt(sum))
			for half := range V(halves) {
				t.With(add, 0, of(out, i)+half, weights+half, spare)
			}
		}
	}
	t.Advance(start, t.GroupChunkBytes())
}
