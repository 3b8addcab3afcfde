//go:build linux && amd64

package standin

import (
	"cmp"
	"context"
	"os"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/gpu/driver"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	cuda "github.com/heddle/heddle/backend/internal/gpu/standin"
	"github.com/heddle/heddle/backend/metal/internal/objc"
	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/tensor"
)

// A Card is an NVIDIA card on which the mock runs kernels.
//
// Each buffer has a twin in the card's own memory. A command buffer runs as it is
// committed, and the shared buffers that it binds, weights aside, are copied there and back.
type Card struct {
	driver.Card
	calls chan func()

	mu       sync.Mutex
	commands map[uintptr][]dispatch // of each command buffer that is being encoded

	// The rest belongs to the context's thread.
	stream  *driver.Stream
	staging driver.Pinned
	modules map[string]*driver.Module
	kernels []*cardKernel
	twins   map[*byte]*twin
	busy    time.Duration
	failure error // the first, which fails every later command buffer
}

type cardKernel struct {
	library, name string
	loaded        driver.Kernel
}

type twin struct {
	host    []byte
	address launch.Pointer
	shared  bool // the host may change or read it
}

// These are the twins of what binding.h declares.
type (
	binding struct {
		data   *byte
		length int
		start  *byte
	}
	bindings  [16]binding
	arguments struct {
		buffers       [len(bindings{})]launch.Pointer
		params        [512]byte
		width, height uint32
	}
)

func (b binding) offset() int {
	return int(uintptr(unsafe.Pointer(b.data)) - uintptr(unsafe.Pointer(b.start)))
}

type dispatch struct {
	kernel, groups, threads int
	bindings                bindings
	arguments               arguments
}

// OnCard is like [Load], and has kernels run on the first card.
func OnCard(t testing.TB) *Card {
	t.Helper()
	d, err := driver.Load("libcuda.so.1")
	if err != nil {
		t.Skip(err)
	}
	card := attach(t, d, 0)
	card.serve(t, func(source string) (string, error) { return Cubin(source, card.Arch) }, os.ReadFile)
	return card
}

// OnEmulatedCard is like [OnCard] with the stand-in for NVIDIA's driver, to test this file.
func OnEmulatedCard(t testing.TB) *Card {
	t.Helper()
	testenv.Tool(t, Compiler)
	cuda.NewCard(t, cuda.Options{Multiprocessors: 48})
	path, _, err := cuda.Fibers()
	if err != nil {
		t.Fatal(err)
	}
	d, err := driver.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	cards, _ := d.Cards() // attach fails if there are none
	card := attach(t, d, cards-1)
	card.serve(t, compile, func(path string) ([]byte, error) { return []byte(path), nil })
	return card
}

const stagingBytes = 8 << 20

func attach(t testing.TB, d *driver.Driver, index int) *Card {
	c := &Card{calls: make(chan func()), commands: map[uintptr][]dispatch{}, modules: map[string]*driver.Module{}, twins: map[*byte]*twin{}}
	go func() {
		runtime.LockOSThread()
		for call := range c.calls {
			call()
		}
	}()
	if err := c.do(func() (err error) {
		if c.Card, err = d.Card(index); err != nil {
			return err
		}
		bound, err := d.Bind(c.Card)
		if err == nil {
			c.stream, err = bound.NewStream()
		}
		if err == nil {
			c.staging, err = bound.AllocPinned(stagingBytes)
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = c.do(func() error { // a failure has been reported already
			c.unload()
			c.stream.FreePinned(c.staging)
			c.stream.Release()
			return nil
		})
		close(c.calls)
	})
	return c
}

// do runs f on the context's thread, and returns the card's first failure.
func (c *Card) do(f func() error) error {
	done := make(chan error)
	c.calls <- func() {
		c.failure = cmp.Or(c.failure, f())
		done <- c.failure
	}
	return <-done
}

func (c *Card) unload() {
	for _, m := range c.modules {
		c.stream.UnloadModule(m)
	}
	clear(c.modules)
	c.stream.Close()
}

// Confine keeps all later work to a share of the card, and returns its multiprocessors.
func (c *Card) Confine(share driver.Share) (multiprocessors int, err error) {
	failure := c.do(func() (err error) {
		c.unload()
		if multiprocessors, err = c.stream.Confine(share); err != nil {
			return err
		}
		stream, err := c.stream.NewStream()
		if err != nil {
			return err
		}
		c.stream = stream
		for _, k := range c.kernels {
			err = cmp.Or(err, c.load(k))
		}
		return err
	})
	return multiprocessors, failure
}

// Busy returns the time that kernels have taken so far, without encoding and copies.
func (c *Card) Busy() (busy time.Duration) {
	_ = c.do(func() error { busy = c.busy; return nil }) // a run reports a failure
	return busy
}

// Keep returns a device whose weights are copied to the card once, as they load.
func (c *Card) Keep(d backend.Device) backend.Device { return &keeper{d, c} }

type keeper struct {
	backend.Device
	card *Card
}

func (k *keeper) Load(ctx context.Context, src tensor.Source, layout backend.Layout) (backend.Buffer, error) {
	b, err := k.Device.Load(ctx, src, layout)
	if err != nil {
		return nil, err
	}
	return b, k.card.do(func() error {
		t := k.card.twins[unsafe.SliceData(b.Bytes())]
		t.shared = false
		return k.card.upload(t.address, t.host)
	})
}

// The mock's hooks serve one card at a time, and leave any failure for the next commit.
var (
	current   *Card
	readImage func(path string) ([]byte, error)
	hooks     = sync.OnceValue(func() (m Mock) {
		m.card.kernel = purego.NewCallback(func(library, name *byte) (index int) {
			_ = current.do(func() error {
				k := &cardKernel{library: unix.BytePtrToString(library), name: "card_" + unix.BytePtrToString(name)}
				index, current.kernels = len(current.kernels), append(current.kernels, k)
				return current.load(k)
			})
			return index
		})
		m.card.buffer = purego.NewCallback(func(start *byte, length, shared int) {
			_ = current.do(func() error { return current.resize(start, length, shared != 0) })
		})
		m.card.dispatch = purego.NewCallback(func(commands uintptr, kernel int, b *bindings, groups *objc.Size, threads int) {
			d := dispatch{kernel, int(groups[0] * groups[1] * groups[2]), threads, *b, arguments{width: uint32(groups[0]), height: uint32(groups[1])}}
			copy(d.arguments.params[:], unsafe.Slice(b[0].data, b[0].length))
			current.mu.Lock()
			defer current.mu.Unlock()
			current.commands[commands] = append(current.commands[commands], d)
		})
		m.card.copy = purego.NewCallback(func(to, from *binding) {
			_ = current.do(func() error { return current.blit(*to, *from) })
		})
		m.card.commit = purego.NewCallback(func(commands uintptr, failure *byte, capacity int) (elapsed time.Duration) {
			current.mu.Lock()
			dispatches := current.commands[commands]
			delete(current.commands, commands)
			current.mu.Unlock()
			if err := current.do(func() (err error) {
				elapsed, err = current.run(dispatches)
				return err
			}); err != nil {
				leave(err.Error(), failure, capacity)
			}
			return elapsed
		})
		return m
	})
)

func (c *Card) serve(t testing.TB, compile func(source string) (string, error), read func(path string) ([]byte, error)) {
	m := Load(t)
	m.compileWith(compile)
	m.card, m.MaxBuffer, m.WorkingSet = hooks().card, 8<<30, 16<<30
	current, readImage = c, read
}

func (c *Card) load(k *cardKernel) (err error) {
	if c.modules[k.library] == nil {
		image, err := readImage(k.library)
		if err != nil {
			return err
		}
		if c.modules[k.library], err = c.stream.LoadModule(image); err != nil {
			return err
		}
	}
	k.loaded, err = c.stream.Kernel(c.modules[k.library], k.name)
	return err
}

// resize makes a buffer's twin, or frees it if length is 0.
func (c *Card) resize(start *byte, length int, shared bool) (err error) {
	if length == 0 {
		c.stream.Free(c.twins[start].address)
		delete(c.twins, start)
		return nil
	}
	t := &twin{host: unsafe.Slice(start, length), shared: shared}
	c.twins[start] = t
	if t.address, err = c.stream.Alloc(int64(length)); err != nil || shared {
		return err
	}
	return c.stream.Clear(t.address, int64(length))
}

func (c *Card) upload(to launch.Pointer, from []byte) (err error) {
	for part := range slices.Chunk(from, stagingBytes) {
		err = cmp.Or(err, c.stream.Upload(to, c.staging[:copy(c.staging, part)]), c.stream.Wait())
		to += stagingBytes
	}
	return err
}

func (c *Card) download(to []byte, from launch.Pointer) (err error) {
	for part := range slices.Chunk(to, stagingBytes) {
		err = cmp.Or(err, c.stream.Download(c.staging[:len(part)], from), c.stream.Wait())
		copy(part, c.staging)
		from += stagingBytes
	}
	return err
}

func (c *Card) address(b binding) launch.Pointer {
	return c.twins[b.start].address + launch.Pointer(b.offset())
}

// blit copies between a shared buffer and a private one.
func (c *Card) blit(to, from binding) error {
	if c.twins[to.start].shared {
		return c.download(unsafe.Slice(to.data, to.length), c.address(from))
	}
	return c.upload(c.address(to), unsafe.Slice(from.data, from.length))
}

func (c *Card) run(dispatches []dispatch) (elapsed time.Duration, err error) {
	var shared []*twin
	for i := range dispatches {
		d := &dispatches[i]
		for j, b := range d.bindings {
			if b.start == nil {
				continue
			}
			d.arguments.buffers[j] = c.address(b)
			if t := c.twins[b.start]; t.shared && !slices.Contains(shared, t) {
				shared, err = append(shared, t), cmp.Or(err, c.upload(t.address, t.host))
			}
		}
	}
	began := time.Now()
	for i := range dispatches {
		d := &dispatches[i]
		err = cmp.Or(err, c.stream.Launch(c.kernels[d.kernel].loaded, &launch.Launch{Grid: launch.Grid{d.groups}, Threads: d.threads, Params: &d.arguments}, false))
	}
	err = cmp.Or(err, c.stream.Wait())
	elapsed = time.Since(began)
	c.busy += elapsed
	for _, t := range shared {
		err = cmp.Or(err, c.download(t.host, t.address))
	}
	return elapsed, err
}
