package graph

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/heddle/heddle/backend"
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
}

func (b *sharedBuffer) hold() *sharedBuffer {
	loaded.Lock()
	defer loaded.Unlock()
	b.holders++
	return b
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
	return b.Close()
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
	buffer, err := b.key.device.Load(ctx, b.key.source, b.key.layout)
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
	for _, s := range segments {
		for _, v := range s.Program.Weights {
			if key := s.key(v); weights[key] == nil {
				weights[key] = holdWeight(key)
				queue = append(queue, weights[key])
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
					cancel(err)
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
