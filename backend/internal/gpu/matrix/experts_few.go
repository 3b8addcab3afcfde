package matrix

import (
	"github.com/heddle/heddle/backend/internal/gpu/launch"
)

const (
	fewWaves = 32 // MAX_WAVES in few.cu

	// A multiprocessor needs about this many waves to keep up with memory.
	busyWaves = 8

	roundedBytes = slabColumns*halfBytes + 16 // Rounded in few.cu
)

type fewParams struct {
	Stage                                        stage
	Choices                                      choices
	Logits, In, Residual                         launch.Pointer
	Tokens                                       launch.Count
	Ways, TileSpans, WaveSpans, Depth, WaveBytes int32
}

// A fewPlan is the shape of a stage's blocks.
type fewPlan struct{ waves, ways, tileSpans, waveSpans, depth, waveBytes int }

// planFew reports whether the visits are best multiplied one by one, and how.
func (m *mixture) planFew() (plans [2]fewPlan, ok bool) {
	// With visits for half of the experts, one in five reads weights that another does too.
	// That costs as much as the further launches that would group them.
	sparse := m.tokens == 1 || 2*m.visits <= m.experts
	plain := packed(m.Gate.Weight) && packed(m.Down.Weight) && m.Gate.Weight.Type == m.Up.Weight.Type && m.width%tileRows == 0 && m.deep%tileRows == 0
	if !sparse || !plain || m.K > fewWaves {
		return plans, false
	}
	if plans[0], ok = m.fitFew(newLayout(m.Gate.Weight.Type, m.Gate.Weight.Shape), m.visits*m.deep/tileRows, 2); !ok {
		return plans, false
	}
	plans[1], ok = m.fitFew(newLayout(m.Down.Weight.Type, m.Down.Weight.Shape), m.tokens*m.width/tileRows, m.K)
	return plans, ok
}

// fitFew gives each source enough waves that their rings hold all of it and that the card is busy, as far as a block can.
func (m *mixture) fitFew(l layout, blocks, sources int) (p fewPlan, ok bool) {
	p.tileSpans = l.tileSpans()
	ways := max(launch.Blocks(p.tileSpans, maxDepth), busyWaves*m.target.Multiprocessors/(blocks*sources))
	p.waveSpans = launch.Blocks(p.tileSpans, min(ways, fewWaves/sources))
	p.ways = launch.Blocks(p.tileSpans, p.waveSpans)
	p.waves = sources * p.ways

	// Half of the shared memory leaves room for the other stage.
	for _, budget := range []int{(m.target.SharedBytes - reservedBytes) / 2, m.target.SharedBytes} {
		input := p.waveSpans * l.spanSlabs * roundedBytes
		p.depth = min(((budget-staticBytes)/p.waves-input)/l.spanBytes, p.waveSpans, maxDepth)
		p.waveBytes = p.depth*l.spanBytes + input
		if p.depth >= min(p.waveSpans, 2) {
			return p, true
		}
	}
	return p, p.depth > 0
}

func (m *mixture) launchFew(plans [2]fewPlan) {
	b, in := m.builder, m.route.In.Data
	if m.Router != nil {
		m.route.Logits = b.Scratch(m.tokens * m.experts * floatBytes)
		blocks := m.experts
		if m.Norm != nil {
			m.route.Normed = b.Scratch(m.tokens * m.width * floatBytes)
			in, blocks = m.route.Normed, blocks+1
		}
		m.launchScore("score_few", launch.Grid{blocks, m.tokens})
	}
	few := func(p fewPlan, grid launch.Grid, s stage, logits, in, residual launch.Pointer) launch.Launch {
		return launch.Launch{
			Module: "experts/few", Kernel: "few", Grid: grid, Threads: p.waves * m.target.Wave, Shared: p.waves * p.waveBytes,
			Params: fewParams{
				s, m.route.Choices, logits, in, residual, m.route.In.Tokens,
				int32(p.ways), int32(p.tileSpans), int32(p.waveSpans), int32(p.depth), int32(p.waveBytes),
			},
		}
	}
	first, second := m.stage(bothSides, m.hidden, m.Gate, m.Up), m.stage(plainSide, address(b, m.Output), m.Down)
	m.launchStage(few(plans[0], launch.Grid{m.deep / tileRows, m.tokens, m.K}, first, m.route.Logits, in, 0), m.Gate, m.Up)
	m.launchStage(few(plans[1], launch.Grid{m.width / tileRows, m.tokens}, second, 0, m.hidden, address(b, m.Residual)), m.Down)
}
