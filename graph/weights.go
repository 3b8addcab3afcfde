package graph

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph/internal/fold"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// A weightKey names a loaded weight.
type weightKey struct {
	device backend.Device
	source tensor.Source
	layout backend.Layout
}

func (s *segment) key(weight *op.Value) weightKey {
	if key, streamed := s.hosted[weight]; streamed {
		return key
	}
	return weightKey{s.Device, weight.Source, s.plan.Storage[weight].Layout}
}

// loaded holds the weights that some program or runner is using.
var loaded = struct {
	sync.Mutex // guards the holders of every sharedBuffer too
	weights    map[weightKey]*sharedBuffer
}{weights: map[weightKey]*sharedBuffer{}}

// A sharedBuffer is a weight or a state, which its last holder closes.
type sharedBuffer struct {
	backend.Buffer
	key     weightKey // zero for a state
	holders int
	loading sync.Mutex

	// The caller has been given the buffer, or a slice of its memory.
	lent, viewed atomic.Bool
}

func (b *sharedBuffer) hold() *sharedBuffer {
	loaded.Lock()
	defer loaded.Unlock()
	b.holders++
	return b
}

// holdIfOpen is hold for a buffer that its last holder may have closed.
func (b *sharedBuffer) holdIfOpen() bool {
	loaded.Lock()
	defer loaded.Unlock()
	if b.holders > 0 {
		b.holders++
	}
	return b.holders > 0
}

func (b *sharedBuffer) release() error {
	loaded.Lock()
	b.holders--
	last := b.holders == 0
	if last {
		delete(loaded.weights, b.key)
	}
	loaded.Unlock()
	if !last || b.Buffer == nil {
		return nil
	}
	if !b.viewed.Load() {
		return b.Close()
	}
	// A view may outlive its runner, so its addresses must never be another buffer's.
	if r, ok := b.Buffer.(backend.Retirer); ok {
		return r.Retire()
	}
	return nil
}

// holdWeight returns the buffer for a key, which may not be loaded yet.
func holdWeight(key weightKey) *sharedBuffer {
	loaded.Lock()
	defer loaded.Unlock()
	if loaded.weights[key] == nil {
		loaded.weights[key] = &sharedBuffer{key: key}
	}
	loaded.weights[key].holders++
	return loaded.weights[key]
}

// load fills the buffer, unless another holder has. If that one was cancelled,
// this one tries again.
func (b *sharedBuffer) load(ctx context.Context) error {
	b.loading.Lock()
	defer b.loading.Unlock()
	if b.Buffer != nil {
		return nil
	}
	src, err := fold.Resolve(ctx, b.key.source)
	if err != nil {
		return err
	}
	buffer, err := withReclaim(func() (backend.Buffer, error) { return b.key.device.Load(ctx, src, b.key.layout) })
	if err == nil {
		b.Buffer = buffer
	}
	return err
}

// maxLoaders bounds the staging memory of weights that load at once.
const maxLoaders = 8

// loadWeights holds and loads the weights of the segments.
func loadWeights(ctx context.Context, segments []*segment) (map[weightKey]*sharedBuffer, error) {
	weights := map[weightKey]*sharedBuffer{}
	var queue []*sharedBuffer
	var values []*op.Value
	for _, s := range segments {
		for _, v := range s.Program.Weights {
			if key := s.key(v); weights[key] == nil {
				weights[key] = holdWeight(key)
				queue, values = append(queue, weights[key]), append(values, v)
			}
		}
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var next atomic.Int64
	var loaders sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), maxLoaders) {
		loaders.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(queue)) && ctx.Err() == nil; i = next.Add(1) - 1 {
				if err := queue[i].load(ctx); err != nil {
					cancel(fmt.Errorf("load %v: %w", values[i], err))
				}
			}
		})
	}
	loaders.Wait()
	err := context.Cause(ctx)
	if err == nil {
		return weights, nil
	}
	for _, w := range queue {
		if closeErr := w.release(); closeErr != nil {
			err = errors.Join(err, closeErr)
		}
	}
	return nil, err
}
