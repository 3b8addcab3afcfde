package graph

import (
	"maps"
	"slices"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph/internal/partition"
	"github.com/heddle/heddle/internal/op"
)

// Streaming says when a GPU does the work of a CPU in the same program, with the
// CPU's weights brought over the bus just before their use.
type Streaming uint8

const (
	// StreamWhenFaster streams in the runs that are large enough to gain. A runner that cannot
	// have the memory for it, or pin the weights, does not stream.
	StreamWhenFaster Streaming = iota
	// StreamNever computes everything where it was placed.
	StreamNever
	// StreamAlways streams in every run, whatever can be streamed.
	StreamAlways
)

const (
	// A CPU's thread does about so many operations a second in a product. Instruction
	// sets differ by a factor of two, which matters little where the two ways are close.
	quantizedRate, floatRate = 200e9, 80e9

	// fastestBus, in bytes a second, is PCIe 5's. A plan cannot measure the real one.
	fastestBus = 64e9

	// maxCopiedWeight is the largest weight, such as a bias, of which the GPU keeps a copy instead.
	maxCopiedWeight = 2 << 20
)

// A stream is a second way to run a program.
type stream struct {
	segments []*segment
	copies   []transfer // at the end, to where the outputs are read
	products []product  // that it takes from the CPU
	bytes    int64      // of their weights
	gpus     []backend.Streamer
	always   bool
}

// A product takes the CPU so long for each element of one of its operands.
type product struct {
	operand *op.Value
	seconds float64
}

// A hosted weight is one that a CPU has loaded.
type hosted struct {
	key weightKey
	backend.Storage
}

// planStream gives the program a stream, if it has work that a GPU could do faster that way.
func (p *Program) planStream(when Streaming) error {
	if when == StreamNever || len(p.segments) < 2 {
		return nil
	}
	infos, held := map[backend.Device]backend.Info{}, map[*op.Value]hosted{}
	for _, s := range p.segments {
		if s.Team != nil {
			return nil
		}
		if _, ok := infos[s.Device]; !ok {
			infos[s.Device] = s.Device.Info()
		}
		for _, w := range s.Program.Weights {
			held[w] = hosted{s.key(w), s.plan.Storage[w]}
		}
	}
	t := &stream{always: when == StreamAlways}
	placed, streamed := t.move(p, infos, held)
	if len(streamed) == 0 || !t.always && t.hostSeconds(p.maxCounts()) < float64(t.bytes)/fastestBus {
		return nil
	}

	for _, cut := range partition.Cut(p.whole, placed, nil) {
		s := &segment{Segment: cut, places: map[*op.Value]*place{}, hosted: map[*op.Value]weightKey{}}
		s.Program.Streamed = map[*op.Value]string{}
		for _, w := range s.Program.Weights {
			if streamed[w] {
				s.Program.Streamed[w], s.hosted[w] = string(held[w].Layout), held[w].key
			}
		}
		var err error
		if s.plan, err = s.Device.Plan(s.Program); err != nil && t.always {
			return err
		} else if err != nil {
			return nil // such as a value that is too large for the GPU
		}
		// Among other nodes, a weight that stays could be wanted in another layout, and so twice.
		if slices.ContainsFunc(s.Program.Weights, func(w *op.Value) bool { return held[w].key.device == s.Device && held[w].key != s.key(w) }) {
			return nil
		}
		t.segments = append(t.segments, s)
	}
	p.stream = t
	return nil
}

// move gives each of the CPU's nodes to the GPU that computes next, or else to the last, if that can take it.
func (t *stream) move(p *Program, infos map[backend.Device]backend.Info, held map[*op.Value]hosted) (partition.Placement, map[*op.Value]bool) {
	placed, streamed := partition.Placement{Nodes: maps.Clone(p.placed.Nodes), States: p.placed.States}, map[*op.Value]bool{}
	var gpu backend.Device
	meet := func(n *op.Node) {
		if _, ok := placed.Nodes[n].(backend.Streamer); ok && infos[placed.Nodes[n]].Streams {
			gpu = placed.Nodes[n]
		}
	}
	for _, n := range p.whole.Nodes {
		meet(n)
	}
	for _, n := range slices.Backward(p.whole.Nodes) {
		meet(n)
		cpu := infos[placed.Nodes[n]]
		if gpu == nil || !cpu.Host || cpu.Remote || !gpu.Supports(n) {
			continue
		}
		streamer, stays := gpu.(backend.Streamer), false
		var matrices []*op.Value
		for i, v := range n.In {
			_, looksUp := n.Op.(op.Gather)
			if op.KeepsFileType(n.Op, i, v) && !looksUp && streamer.CanStream(v, held[v].Storage) {
				matrices = append(matrices, v)
			} else if v.State != nil && placed.States[v.State] != gpu || v.Source != nil && v.Bytes() > maxCopiedWeight {
				stays = true
			}
		}
		if stays {
			continue
		}
		if placed.Nodes[n] = gpu; !slices.Contains(t.gpus, streamer) {
			t.gpus = append(t.gpus, streamer)
		}
		for i, w := range matrices {
			streamed[w], t.products = true, append(t.products, newProduct(n, w, cpu))
			if !slices.ContainsFunc(matrices[:i], func(other *op.Value) bool { return other.Source == w.Source }) {
				t.bytes += held[w].Bytes
			}
		}
	}
	return placed, streamed
}

func newProduct(n *op.Node, w *op.Value, cpu backend.Info) product {
	rate := floatRate
	if w.Type.BlockSize() > 1 {
		rate = quantizedRate
	}
	rate *= float64(max(cpu.Processors, 1))
	if _, ok := n.Op.(op.Experts); ok {
		return product{n.In[op.ExpertsChosen], 2 * float64(w.Shape[1:].Elements()) / rate}
	}
	return product{n.In[0], 2 * float64(w.Shape[len(w.Shape)-2]) / rate}
}

func (p *Program) maxCounts() []int {
	counts := make([]int, len(p.whole.Dims))
	for i, dim := range p.whole.Dims {
		counts[i] = dim.Max
	}
	return counts
}

func (t *stream) hostSeconds(counts []int) (seconds float64) {
	for _, p := range t.products {
		seconds += p.seconds * float64(p.operand.Elements(counts))
	}
	return seconds
}

// streamGains reports whether a run is faster by the stream. The GPU's arithmetic is hidden behind its bus.
func (p *Program) streamGains(counts []int, bandwidth float64) bool {
	t := p.stream
	bytes := t.bytes + copiedBytes(t.copies, counts)
	for _, s := range t.segments {
		bytes += copiedBytes(s.copies, counts)
	}
	for _, s := range p.segments {
		bytes -= copiedBytes(s.copies, counts)
	}
	return t.always || float64(bytes)/bandwidth < t.hostSeconds(counts)
}

func copiedBytes(copies []transfer, counts []int) (bytes int64) {
	for _, c := range copies {
		bytes += elementBytes * int64(c.value.Elements(counts))
	}
	return bytes
}

// bandwidth returns that of the slowest bus.
func (t *stream) bandwidth() (least float64, err error) {
	for i, gpu := range t.gpus {
		rate, err := gpu.Bandwidth()
		if err != nil {
			return 0, err
		}
		if i == 0 || rate < least {
			least = rate
		}
	}
	return least, nil
}

// allSegments returns those of both ways to run.
func (p *Program) allSegments() []*segment {
	if p.stream == nil {
		return p.segments
	}
	return slices.Concat(p.segments, p.stream.segments)
}
