package remote

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/backend/mpi/internal/link"
	"github.com/heddle/heddle/gguf"
)

// A network stands in for MPI within one process. Its sends wait for their
// receives, as MPI's may.
type network struct {
	channels sync.Map // by from, to and tag
	commands atomic.Int64
}

type endpoint struct {
	*network
	rank int
	ctx  context.Context
	fail context.CancelCauseFunc
}

func (n *network) endpoint(rank int) *endpoint {
	ctx, fail := context.WithCancelCause(context.Background())
	return &endpoint{n, rank, ctx, fail}
}

func (n *network) channel(from, to, tag int) chan []byte {
	c, _ := n.channels.LoadOrStore([3]int{from, to, tag}, make(chan []byte))
	return c.(chan []byte)
}

func (e *endpoint) Fail(err error) { e.fail(err) }

func (e *endpoint) Receive(from, tag int, buffer []byte) ([]byte, error) {
	select {
	case data := <-e.channel(from, e.rank, tag):
		return append(buffer[:0], data...), context.Cause(e.ctx)
	case <-e.ctx.Done():
		return nil, context.Cause(e.ctx)
	}
}

func (e *endpoint) Exchange(tag int, out, in []link.Message) error {
	if tag == commandTag {
		e.commands.Add(1)
	}
	var all sync.WaitGroup
	for _, m := range out {
		all.Go(func() {
			if e.ctx.Err() != nil {
				return
			}
			select {
			case e.channel(e.rank, m.Rank, tag) <- slices.Clone(m.Data):
			case <-e.ctx.Done():
			}
		})
	}
	for i, m := range in {
		all.Go(func() {
			data, _ := e.Receive(m.Rank, tag, nil)
			in[i].Data = m.Data[:copy(m.Data, data)]
		})
	}
	all.Wait()
	return context.Cause(e.ctx)
}

// A job is ranks that run as goroutines.
type job struct {
	network
	client *Client
	links  []*endpoint
	served []chan error
}

// launch starts a rank for each device and file; those of rank 0 are left to the caller.
func launch(t *testing.T, timeout time.Duration, locals []backend.Device, files []*gguf.File) *job {
	j := new(job)
	for rank, local := range locals {
		l, served := j.endpoint(rank), make(chan error, 1)
		j.links, j.served = append(j.links, l), append(j.served, served)
		if rank > 0 {
			go func() { served <- Serve(context.Background(), l, local, files[rank], timeout) }()
		}
	}
	j.client = NewClient(j.links[0], len(locals), timeout)
	t.Cleanup(func() {
		for _, l := range j.links {
			l.Fail(context.Canceled)
		}
	})
	return j
}

func openCPU(t *testing.T) backend.Device {
	device := must(cpu.Open(&cpu.Options{Threads: 1}))
	t.Cleanup(func() { device.Close() })
	return device
}

// ranks returns the devices of a job on the CPU with a rank for each file, which must end well.
func ranks(t *testing.T, files ...*gguf.File) (*job, []backend.Device) {
	locals := each(files, func(*gguf.File) backend.Device { return openCPU(t) })
	j := launch(t, time.Minute, locals, files)
	t.Cleanup(func() {
		if err := j.client.Close(); err != nil {
			t.Fatal(err)
		}
		for _, served := range j.served[1:] {
			if err := <-served; err != nil {
				t.Error(err)
			}
		}
	})
	return j, must(j.client.Devices(t.Context(), locals[0], files[0]))
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
