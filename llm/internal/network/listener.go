package network

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/engine"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/step"
	"github.com/heddle/heddle/tensor"
)

// A listener runs the two programs that a model with audio has before its steps. Its
// methods do nothing if it is nil, as it is for any other model.
type listener struct {
	encoder audioProgram // shares the steps' states, so only the engine's goroutine runs it
	slots   graph.Value
	encoded []*step.Audio // in each slot

	mu          sync.Mutex   // guards the spectrogram's runner
	spectrogram audioProgram // is apart from the encoder so that it keeps F32's accuracy
}

type audioProgram struct {
	graph   *graph.Graph
	input   graph.Value
	outputs []graph.Value
	device  backend.Device
	options *graph.Options
	runner  *graph.Runner
}

func newListener(m *model.Model, l Layout, memory *model.Memory) (*listener, error) {
	if m.Audio == nil {
		return nil, nil
	}
	main, options := l.arguments()
	options.BatchDependent = true // every window has as many rows, so this costs no repeatability
	s := &listener{
		encoder:     audioProgram{graph: graph.New(), device: main, options: options},
		spectrogram: audioProgram{graph: graph.New(), device: main},
		encoded:     make([]*step.Audio, memory.AudioSlots),
	}
	p := &s.spectrogram
	p.input = p.graph.Input(tensor.F32, (m.Audio.Frames()-1)*model.FrameHop+model.FrameSize)
	p.outputs = []graph.Value{m.Audio.Spectrogram(p.graph, p.input)}

	g := s.encoder.graph
	s.encoder.input, s.slots = g.Input(tensor.F32, m.Audio.Frames(), m.Audio.Bands), g.Input(tensor.I32, m.Audio.Positions)
	inputs := map[step.Input]graph.Value{step.AudioSlot: s.slots, step.Positions: g.Range(m.Audio.Positions)}
	return s, m.BuildListener(g, model.Program{
		Input: func(name step.Input) graph.Value { return inputs[name] }, Memory: memory,
		Enter: func(site model.Site) { g.Place(l.devicesOf(site)...) },
	}, s.encoder.input)
}

func (s *listener) programs() []*audioProgram {
	if s == nil {
		return nil
	}
	return []*audioProgram{&s.encoder, &s.spectrogram}
}

// plan adds to what the steps need, which includes the states.
func (s *listener) plan(total map[backend.Device]graph.Memory) error {
	for _, p := range s.programs() {
		plan, err := p.graph.Plan(p.device, p.options, p.outputs...)
		if err != nil {
			return err
		}
		for _, m := range plan {
			need := total[m.Device]
			need.Weights, need.Scratch = need.Weights+m.Weights, need.Scratch+m.Scratch
			total[m.Device] = need
		}
	}
	return nil
}

func (s *listener) load(ctx context.Context, share ...*graph.Runner) error {
	for _, p := range s.programs() {
		compiled, err := p.graph.Compile(ctx, p.device, p.options, p.outputs...)
		if err != nil {
			return err
		}
		p.runner, err = compiled.NewRunner(share...)
		if err = cmp.Or(err, compiled.Close()); err != nil {
			return err
		}
	}
	return nil
}

func (s *listener) close() (err error) {
	for _, p := range s.programs() {
		s.mu.Lock()
		if p.runner != nil {
			err, p.runner = errors.Join(err, p.runner.Close()), nil
		}
		s.mu.Unlock()
	}
	return err
}

// listen encodes each window of a batch that its slot does not hold yet.
func (s *listener) listen(ctx context.Context, b *step.Batch, report *Profiler) error {
	for i := 0; s != nil && i < len(b.Prompts); i++ {
		window, runner := b.Prompts[i][0].Audio, s.encoder.runner
		if s.encoded[window.Slot] == window {
			continue
		}
		s.encoded[window.Slot] = nil
		slots := slices.Repeat([]int32{int32(window.Slot)}, s.slots.Size(0))
		if err := cmp.Or(graph.Set(runner, s.encoder.input, window.Features), graph.Set(runner, s.slots, slots)); err != nil {
			return err
		}
		if report != nil {
			kernels, err := runner.Profile(ctx)
			if err != nil {
				return err
			}
			(*report)(len(slots), kernels)
		} else if err := runner.Run(ctx); err != nil {
			return err
		}
		s.encoded[window.Slot] = window
	}
	return nil
}

// Spectrogram returns a window's frames, as [model.Listener] defines them, given all the
// samples that they cover. Any goroutine may call it.
func (n *Network) Spectrogram(ctx context.Context, samples []float32) ([]float32, error) {
	n.listener.mu.Lock()
	defer n.listener.mu.Unlock()
	p := &n.listener.spectrogram
	if p.runner == nil {
		return nil, engine.ErrClosed
	}
	if err := graph.Set(p.runner, p.input, samples); err != nil {
		return nil, err
	}
	if err := p.runner.Run(ctx); err != nil {
		return nil, err
	}
	return graph.Get[float32](p.runner, p.outputs[0], nil)
}
