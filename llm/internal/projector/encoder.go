package projector

import (
	"cmp"
	"context"
	"errors"
	"math"
	"runtime"
	"slices"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/engine"
)

// An encoder is a projector on its device.
type encoder struct {
	runner  *graph.Runner
	turn    chan struct{} // is held to use the runner
	readers chan struct{} // bounds the images that are in memory at full size
	closing context.Context
	cancel  context.CancelFunc
	cache   cache
}

const (
	mostReaders = 4
	// leastCache is the bytes of embeddings that are kept, unless a context holds more.
	leastCache = 64 << 20
)

// Load reads the weights, and reserves what the largest tile needs. The projector keeps
// the embeddings of as many images as fit in a context of so many tokens, at least.
func (p *Projector) Load(ctx context.Context, device backend.Device, tokens int) error {
	program, err := p.Images.Graph.Compile(ctx, device, nil, p.Images.Output)
	if err != nil {
		return err
	}
	p.runner, err = program.NewRunner()
	if err := cmp.Or(err, program.Close()); err != nil { // the runner holds the weights now
		return err
	}
	p.turn, p.readers = make(chan struct{}, 1), make(chan struct{}, min(runtime.GOMAXPROCS(0), mostReaders))
	p.closing, p.cancel = context.WithCancel(context.Background())
	p.cache.room = max(int64(tokens)*int64(p.Images.Width), leastCache/4)
	return nil
}

// Close cuts any encoding short, and releases the device's memory. It does nothing
// to a projector that is nil or was not loaded.
func (p *Projector) Close() error {
	if p == nil || p.cancel == nil {
		return nil
	}
	p.cancel()
	p.turn <- struct{}{} // for good
	p.cache.clear()
	return p.runner.Close()
}

var errNotFinite = errors.New("the image's embeddings are not finite, so the projector's weights are probably damaged")

// encode gives an image its rows, unless it has them. Images take turns, whole, so
// that of two calls with the same one the second finds it in the cache.
func (p *Projector) encode(ctx context.Context, m *Image) (err error) {
	if m.rows != nil {
		return nil
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(p.closing, func() { cancel(engine.ErrClosed) })()
	failure := func(err error) error {
		if errors.Is(context.Cause(ctx), engine.ErrClosed) {
			return engine.ErrClosed
		}
		return cmp.Or(ctx.Err(), err)
	}
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
		return failure(nil)
	}
	if !p.cache.find(m) {
		if m.rows, err = p.run(ctx, m); err != nil {
			return failure(err)
		}
		p.cache.add(m)
	}
	m.parts = nil
	return nil
}

func (p *Projector) run(ctx context.Context, m *Image) ([]float32, error) {
	size := m.grid.X * m.grid.Y * p.Images.Width
	rows := make([]float32, len(m.parts)*size)
	for i, t := range m.parts {
		for _, set := range p.inputs {
			if err := set(p.runner, t, m.grid.Mul(p.merge)); err != nil {
				return nil, err
			}
		}
		if err := p.runner.Run(ctx); err != nil {
			return nil, err
		}
		if err := graph.GetAt(p.runner, p.Images.Output, 0, rows[i*size:][:size]); err != nil {
			return nil, err
		}
	}
	if slices.ContainsFunc(rows, func(x float32) bool { return !(math.Abs(float64(x)) <= math.MaxFloat32) }) {
		return nil, errNotFinite
	}
	return rows, nil
}
