package main

import (
	"slices"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/heddle/heddle/backend/cpu/internal/_asm/simd"
	"github.com/heddle/heddle/backend/cpu/internal/packed"
)

const (
	// roundedChunkBytes is the size of a panel's chunk in BF16.
	roundedChunkBytes = halves * packed.TileBytes

	// lagChunks is how far the tiles keep behind the rounding. A tile is not loaded
	// until the stores to it have reached the cache.
	lagChunks = 2
)

// A square is the 2 × 2 tiles of sums of two groups of tokens and the halves of a
// panel. They stay in their registers along a whole strip.
//
//	0 to 3  the sums
//	4, 5    a chunk of each group
//	6, 7    a chunk of each half
type square struct{ out Mem } // with its stride

var wholeTiles = slices.Repeat([]simd.Shape{simd.Whole}, 8)

func sumTile(group, half int) simd.Tile { return simd.Tile(halves*group + half) }
func tokenTile(group int) simd.Tile     { return simd.Tile(4 + group) }
func weightTile(half int) simd.Tile     { return simd.Tile(6 + half) }

func newSquare() square {
	return square{simd.Pointer("out").Idx(param("stride"), 4)}
}

// eachSum moves a group's sums from or to the output.
func (s square) eachSum(group int, move func(Mem, simd.Tile)) {
	at := s.out
	if group > 0 {
		at.Base = GP64()
		IMUL3Q(U8(4*packed.RoundedGroup), s.out.Index, at.Base)
		ADDQ(s.out.Base, at.Base)
	}
	for half := range halves {
		move(at.Offset(half*simd.TileRowBytes), sumTile(group, half))
	}
}

// start gives a group's sums their first values: the output if the kernel adds to it.
func (s square) start(group int) {
	above(param("add"), 0, func() { s.eachSum(group, simd.TILELOADD) })
	unless(JNE, param("add"), 0, func() { s.eachSum(group, func(_ Mem, t simd.Tile) { simd.TILEZERO(t) }) })
}

func (s square) store(group int) {
	s.eachSum(group, func(m Mem, t simd.Tile) { simd.TILESTORED(t, m) })
}

// chunkSteps returns the instructions that add the products of a chunk to the sums, in an
// order that keeps each away from those that it waits for. second emits a step for the
// second group. Tokens pass the L1 cache by, to leave it to the weights.
func chunkSteps(weights func() Mem, x Mem, second func(step func())) []func() {
	rows := func(m Mem) Mem { return m.Idx(constant(simd.TileRowBytes), 1) }
	loadWeights := func(half int) { simd.TILELOADD(rows(weights().Offset(half*packed.TileBytes)), weightTile(half)) }
	multiply := func(group, half int) { simd.TDPBF16PS(weightTile(half), tokenTile(group), sumTile(group, half)) }
	return []func(){
		func() { simd.TILELOADDT1(rows(x), tokenTile(0)) },
		func() { loadWeights(0) },
		func() { second(func() { simd.TILELOADDT1(rows(copyOf(x.Idx(param("groupBytes"), 1))), tokenTile(1)) }) },
		func() { multiply(0, 0); loadWeights(1) },
		func() { second(func() { multiply(1, 0) }) },
		func() { multiply(0, 1) },
		func() { second(func() { multiply(1, 1) }); simd.Advance(x, packed.TileBytes) },
	}
}

func inTurn(steps []func()) {
	for _, step := range steps {
		step()
	}
}

func (g generator) multiplyRounded() {
	g.begin("func(out *float32, stride, add int, groups *byte, groupBytes, pairs int, rounded *byte, chunks int)",
		"multiplies a strip in BF16 by pairs of whole groups. It adds to out if add is 1.")
	simd.ConfigureTiles(wholeTiles...)
	s, groups := newSquare(), simd.Pointer("groups")
	simd.Repeat(param("pairs"), "pair", func() {
		s.start(0)
		s.start(1)
		weights, x := simd.Pointer("rounded"), copyOf(groups)
		simd.Repeat(param("chunks"), "chunk", func() {
			inTurn(chunkSteps(func() Mem { return weights }, x, func(step func()) { step() }))
			simd.Advance(weights, roundedChunkBytes)
		})
		s.store(0)
		s.store(1)
		pairBytes := GP64()
		IMUL3Q(U32(4*2*packed.RoundedGroup), s.out.Index, pairBytes)
		ADDQ(pairBytes, s.out.Base)
		LEAQ(groups.Idx(param("groupBytes"), 2), groups.Base)
	})
	simd.TILERELEASE()
	g.Return()
}

// roundAndMultiply keeps the vector units and the tiles busy at once. It spreads the
// tiles' slow instructions among the others: together they would stall those too.
func (g generator) roundAndMultiply() {
	g.begin("func(out *float32, stride, add int, groups *byte, groupBytes, tokens int, rounded *byte, mask int, panel, table *byte, blocks, ahead int)",
		"is multiplyRounded for packed blocks and up to 32 tokens. It leaves the\n// weights in rounded, at offsets within mask, and prefetches as many blocks from panel+ahead.")
	header := g.Local(g.ExpandedPlanes() * halves)
	g.configureFor(param("tokens"), header)
	second := func(step func()) { above(param("tokens"), packed.RoundedGroup, step) }
	eachGroup := func(do func(group int)) {
		do(0)
		second(func() { do(1) })
	}
	eachGroup(newSquare().start)

	read, written := constant(0), constant(0)
	rounded := func(offset reg.Register) Mem {
		at := param("mask")
		ANDQ(offset, at)
		ADDQ(param("rounded"), at)
		return Mem{Base: at}
	}
	steps := chunkSteps(func() Mem { return rounded(read) }, simd.Pointer("groups"), second)
	steps = append(steps, func() { ADDQ(I32(roundedChunkBytes), read) })
	r, prefetch := g.newRounder(), g.streamPrefetcher(param("ahead"))
	simd.Repeat(param("blocks"), "block", func() {
		r.expandHeader(header)
		r.skipHeader()
		factors := copyOf(header)
		g.eachChunk(func() {
			prefetch()
			r.roundChunk(rounded(written), header, factors, func(i int) {
				above(written, (lagChunks-1)*roundedChunkBytes, steps[i])
			})
			r.skipChunk()
			ADDQ(I32(roundedChunkBytes), written)
			simd.Advance(factors, packed.Chunk/min(g.Group, packed.Chunk)*g.PlaneBytes())
		})
	})
	rest := simd.NewLabel("rest")
	Label(rest)
	inTurn(steps)
	CMPQ(read, written)
	JNE(LabelRef(rest))
	eachGroup(newSquare().store)
	simd.TILERELEASE()
	g.Return()
}

// configureFor gives the tiles of a square a row for each token, using a vector at config.
func (g generator) configureFor(tokens reg.Register, config Mem) {
	VMOVUPS(g.Load(simd.Configuration(wholeTiles...)), config)
	setRows := func(group int) {
		rows := GP64()
		LEAQ(Mem{Base: tokens, Disp: -group * packed.RoundedGroup}, rows)
		for _, t := range []simd.Tile{sumTile(group, 0), sumTile(group, 1), tokenTile(group)} {
			MOVB(rows.As8(), config.Offset(simd.RowsInConfiguration+int(t)))
		}
	}
	setRows(0)
	above(tokens, packed.RoundedGroup, func() {
		for _, t := range []simd.Tile{sumTile(0, 0), sumTile(0, 1), tokenTile(0)} {
			MOVB(U8(packed.RoundedGroup), config.Offset(simd.RowsInConfiguration+int(t)))
		}
		setRows(1)
	})
	simd.LDTILECFG(config)
}
