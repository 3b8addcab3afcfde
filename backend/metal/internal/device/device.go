//go:build (darwin || linux) && (amd64 || arm64)

// Package device is the Metal backend.
package device

import (
	"fmt"
	"sync"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/host"
	"github.com/heddle/heddle/backend/metal/internal/kernels"
	"github.com/heddle/heddle/backend/metal/internal/lower"
	"github.com/heddle/heddle/backend/metal/internal/mtl"
	"github.com/heddle/heddle/backend/metal/internal/objc"
)

const name, lanes = "metal", 32

var errClosed = fmt.Errorf("%s: %w", name, backend.ErrClosed)

// A Device is a GPU with its compiled kernels. Metal's objects are safe for
// concurrent use, so it needs no thread of its own.
type Device struct {
	gpu          *mtl.GPU
	matrixCores  bool
	check        func(*backend.Program) error // if set, it may refuse a program
	sayCompiling func()

	// open is held for reading around every use of Metal, and by Close for writing.
	open   sync.RWMutex
	closed bool

	mu        sync.Mutex
	private   map[*buffer]bool // the open buffers that the host cannot address
	libraries map[kernels.Library]objc.ID
	pipelines map[kernel]objc.ID
}

type kernel struct {
	library kernels.Library
	name    string
}

// Open returns a device whose kernels have not been checked.
func Open(matrixCores bool) (*Device, error) {
	gpu, err := mtl.NewGPU()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return &Device{
		gpu: gpu, matrixCores: matrixCores, sayCompiling: func() {},
		private: map[*buffer]bool{}, libraries: map[kernels.Library]objc.ID{}, pipelines: map[kernel]objc.ID{},
	}, nil
}

// use runs f in an autorelease pool, unless the device is closed.
func (d *Device) use(f func(*objc.Pool) error) error {
	d.open.RLock()
	defer d.open.RUnlock()
	if d.closed {
		return errClosed
	}
	p := objc.Push()
	defer p.Pop()
	return f(p)
}

// Info implements [backend.Device].
func (d *Device) Info() backend.Info {
	info := backend.Info{
		Name: name, Description: d.gpu.Name, Memory: d.gpu.WorkingSet, Pool: backend.HostPool, PoolFree: host.ReadMemory().Available,
		Kinds: []backend.MemoryKind{backend.Coherent}, Coherence: backend.Unified,
	}
	if d.matrixCores {
		info.Features = []string{"simdgroup_matrix"}
	}
	_ = d.use(func(p *objc.Pool) error { // a closed device has nothing free
		info.FreeMemory = min(d.free(p), info.PoolFree)
		return nil
	})
	return info
}

// free stays within the recommended working set, past which macOS pages the GPU's memory.
func (d *Device) free(p *objc.Pool) int64 { return max(d.gpu.WorkingSet-d.gpu.Allocated(p), 0) }

// Supports implements [backend.Device].
func (d *Device) Supports(n *backend.Node) bool { return lower.Supports(n) }

// pipeline returns a dispatch's kernel, and compiles its library on first use.
func (d *Device) pipeline(p *objc.Pool, dispatch lower.Dispatch) (_ objc.ID, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	k := kernel{dispatch.Library, dispatch.Kernel}
	// Only the time shows whether Metal compiles, or has the code in its cache.
	defer time.AfterFunc(time.Second, d.sayCompiling).Stop()
	if d.libraries[k.library] == 0 {
		d.libraries[k.library], err = d.gpu.NewLibrary(p, k.library.Source(d.matrixCores))
	}
	if err == nil && d.pipelines[k] == 0 {
		d.pipelines[k], err = d.gpu.NewPipeline(p, d.libraries[k.library], k.name, dispatch.Threads, lanes)
	}
	if err != nil {
		return 0, fmt.Errorf("%s: compile the kernel %s for %s: %w", name, k.name, d.gpu.Name, err)
	}
	return d.pipelines[k], nil
}

// Close implements [backend.Device]. A run that is under way holds on to what it uses,
// and a shared buffer lasts until its own Close, since the host may have its bytes.
func (d *Device) Close() error {
	d.open.Lock()
	defer d.open.Unlock()
	if d.closed {
		return nil
	}
	d.closed = true
	p := objc.Push()
	defer p.Pop()
	d.mu.Lock()
	defer d.mu.Unlock()
	for b := range d.private {
		p.Release(b.id)
	}
	clear(d.private)
	for _, pipeline := range d.pipelines {
		p.Release(pipeline)
	}
	for _, library := range d.libraries {
		p.Release(library)
	}
	d.gpu.Release(p)
	return nil
}
