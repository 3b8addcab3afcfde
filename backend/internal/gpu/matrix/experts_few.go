package matrix

import (
	"math"

	"github.com/heddle/heddle/backend/internal/gpu/launch"
)

const (
	roundedBytes = kTileColumns*halfBytes + 16 // Rounded there

	// One token's projections get a block on each multiprocessor, with about so many waves.
	// Those of both then fit together, or the second's with a matvec.
	loneGateWaves, loneDownWaves = 12, 16

	// More tokens get small blocks, which share out evenly whatever their true number.
	smallTiles, smallWaves, smallDepth = 2, 8, 2
)

// A fewPlan is a projection's launch.
type fewPlan struct {
	fewParams
	blocks, waves, shared int // blocks for each token
}

// suitsFew reports whether the kernel takes the routed experts' weights.
func (m *mixture) suitsFew() bool {
	return packed(m.Gate.Weight) && packed(m.Down.Weight) && m.Gate.Weight.Type == m.Up.Weight.Type &&
		m.width%tileRows == 0 && m.hiddenSize%tileRows == 0 && m.K <= fewWaves
}

// sparse reports whether few assignments read weights that another does too. With assignments for
// half of the experts it is one in five, which costs as much as the further launches that would group them.
func (m *mixture) sparse() bool { return m.tokens == 1 || 2*m.assignments <= m.experts }

// planFew reports whether the assignments are best multiplied one by one, and how.
func (m *mixture) planFew() (plans [2]fewPlan, ok bool) {
	if !m.sparse() || !m.suitsFew() {
		return plans, false
	}
	gate, down := newLayout(m.Gate.Weight.Type, m.Gate.Weight.Shape), newLayout(m.Down.Weight.Type, m.Down.Weight.Shape)
	tiles, places, room := m.K*m.hiddenSize/tileRows, m.target.Multiprocessors, m.target.SharedBytes-staticBytes
	if each := launch.Blocks(tiles, places); m.tokens == 1 && 2*each <= fewWaves {
		plans[0], ok = fitFew(gate, each, 2, loneGateWaves, maxStages, room, true)
		// The second projection's blocks would crowd onto a multiprocessor that had none of these.
		plans[0].blocks = places
	}
	if !ok {
		plans[0], ok = fitFew(gate, smallTiles, 2, smallWaves, smallDepth, room, true)
		plans[0].blocks = launch.Blocks(tiles, smallTiles)
	}
	if !ok {
		return plans, false
	}
	if blocks := m.tokens * m.width / tileRows; blocks <= 2*places {
		plans[1], ok = fitFew(down, 1, m.K, loneDownWaves, maxStages, room, false)
	} else {
		plans[1], ok = fitFew(down, 1, m.K, smallWaves, smallDepth, room, false)
	}
	plans[1].blocks = m.width / tileRows
	return plans, ok
}

// fitFew shapes a block of some tiles with about the given waves, whose rings get what
// the input leaves of so many bytes of shared memory.
func fitFew(l layout, tiles, sources, waves, depth, bytes int, gated bool) (p fewPlan, ok bool) {
	waveSpans := launch.Blocks(l.tileSpans(), max(waves/(tiles*sources), 1))
	sourceWaves := launch.Blocks(l.tileSpans(), waveSpans)
	p.waves = tiles * sources * sourceWaves

	// In the first projection one wave routes while the others round. In the second each rounds for itself.
	input, roundKTiles := sources*l.kTiles*roundedBytes, waveSpans*l.spanKTiles
	if gated {
		input, roundKTiles = l.kTiles*roundedBytes, launch.Blocks(l.kTiles, p.waves-1)
	}
	sums := p.waves * tileRows * floatBytes
	room := (bytes - input - sums) / (tiles * sources * l.spanBytes) // in spans for a source
	if depth = min(depth, waveSpans); room < l.tileSpans() {
		depth = min(depth, room/sourceWaves)
	}
	sourceBytes := min(sourceWaves*depth, l.tileSpans()) * l.spanBytes
	rings := tiles * sources * sourceBytes
	p.shared = rings + input + sums
	p.fewParams = fewParams{
		BlockTiles: int32(tiles), TileWaves: int32(sources * sourceWaves), Sources: int32(sources), SummedWaves: int32(sources * sourceWaves),
		TileSpans: int32(l.tileSpans()), WaveSpans: int32(waveSpans), RoundKTiles: int32(roundKTiles),
		Depth: int32(depth), SourceBytes: int32(sourceBytes), InputAt: int32(rings), SumsAt: int32(rings + input),
	}
	return p, depth > 0
}

// launchFew takes plans for the shared expert too, if the same launches compute it.
func (m *mixture) launchFew(plans [2]fewPlan, shared *[2]fewPlan) {
	b, in := m.builder, m.route.In.Data
	if m.Router.Weight != nil {
		if m.Norm != nil {
			m.route.Normed = b.Scratch(m.tokens * m.width * floatBytes)
			in = m.route.Normed
		}
		m.scoreFew()
	}
	few := func(p fewPlan, s projection, in, residual launch.Pointer) launch.Launch {
		p.Projection, p.Choices, p.Logits, p.In, p.Residual, p.Tokens = s, m.route.Choices, m.route.Logits, in, residual, m.route.In.Tokens
		l := launch.Launch{Module: "experts/few", Kernel: "few", Grid: launch.Grid{p.blocks, m.tokens}, Threads: p.waves * m.target.Wave, Shared: p.shared, Params: p.fewParams}
		if m.Route != nil || shared != nil {
			l.Kernel, l.Params = "few_and_shared", fewAndSharedParams{[2]fewParams{p.fewParams}, math.MaxInt32}
		}
		return l
	}
	first := few(plans[0], m.projection(bothSides, m.hidden, m.Gate, m.Up), in, 0)
	second := few(plans[1], m.projection(plainSide, launch.Address(b, m.Output), m.Down), m.hidden, m.residual)
	if shared != nil {
		m.addShared(&first, &second, *shared, in)
	}
	m.launchProjection(first, m.Gate, m.Up)
	m.launchProjection(second, m.Down)
}
