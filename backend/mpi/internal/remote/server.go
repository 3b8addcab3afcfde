package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/mpi/internal/link"
	"github.com/heddle/heddle/backend/mpi/internal/team"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/view"
)

type server struct {
	link   link.Link
	device backend.Device
	file   *gguf.File

	mu      sync.Mutex
	objects map[int64]io.Closer
}

// A runnable is an executable or a member of a team.
type runnable interface {
	Run(ctx context.Context, counts []int) error
}

type alone struct{ backend.Executable }

func (a alone) Run(ctx context.Context, counts []int) error {
	if err := a.Start(ctx, counts); err != nil {
		return err
	}
	return a.Wait()
}

// Serve obeys rank 0 until that leaves, or is silent for longer than timeout.
// With a nil device, it tells rank 0 that this rank cannot take part.
func Serve(ctx context.Context, l link.Link, device backend.Device, file *gguf.File, timeout time.Duration) (err error) {
	s := &server{link: l, device: device, file: file, objects: make(map[int64]io.Closer)}
	defer context.AfterFunc(ctx, func() { l.Fail(context.Cause(ctx)) })()
	watchdog := time.AfterFunc(timeout, func() { l.Fail(fmt.Errorf("rank 0 has been silent for %v", timeout)) })
	watchdog.Stop() // until rank 0 is ready, which may take a download
	defer watchdog.Stop()

	var handlers sync.WaitGroup
	finish := func() error {
		handlers.Wait()
		return s.releaseAll()
	}
	for {
		command, err := l.Receive(0, commandTag, nil)
		if err != nil {
			return errors.Join(err, finish())
		}
		watchdog.Reset(timeout)
		switch h, payload := view.As[header](command)[0], command[headerBytes:]; h.verb {
		case leave:
			return s.reply(h, nil, finish())
		case write: // here, so that it comes before any later command
			if _, err := object[backend.Buffer](s, h.object).WriteAt(payload, h.offset); err != nil {
				l.Fail(err)
			}
		default:
			handlers.Go(func() {
				result, err := s.handle(ctx, h, payload)
				_ = s.reply(h, result, err) // the link has failed, which ends the loop
			})
		}
	}
}

func (s *server) reply(h header, result []byte, err error) error {
	status := succeeded
	if err != nil {
		status = failed
		result, _ = encode(packError(err)) // a wireError always encodes
	}
	return s.link.Exchange(int(h.tag), []link.Message{{Rank: 0, Data: append(result, status)}}, nil)
}

func (s *server) handle(ctx context.Context, h header, payload []byte) ([]byte, error) {
	if s.device == nil {
		return nil, errors.New("it stopped before it could take part")
	}
	switch h.verb {
	case greet:
		return fingerprint(s.file)
	case ping:
		return nil, nil
	case inform:
		info := s.device.Info()
		if info.Pool != "" {
			info.Pool = hostPrefix() + info.Pool
		}
		return encode(info)
	case support, plan:
		var w wireProgram
		if err := decode(payload, &w); err != nil {
			return nil, err
		}
		if h.verb == support {
			return encode(s.device.Supports(w.unpack().Nodes[0]))
		}
		return s.plan(w.unpack())
	case allocate, load, compile:
		made, err := s.make(ctx, h, payload)
		if err == nil {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.objects[h.object] = made
		}
		return nil, err
	case release:
		return nil, s.release(h.object)
	case read:
		data := make([]byte, h.size, h.size+1)
		_, err := object[backend.Buffer](s, h.object).ReadAt(data, h.offset)
		return data, err
	case run:
		return nil, object[runnable](s, h.object).Run(ctx, view.As[int](payload))
	}
	return nil, fmt.Errorf("unknown command %d; every rank must run the same version", h.verb)
}

func (s *server) plan(p *backend.Program) ([]byte, error) {
	plan, err := team.Plan(s.device, p)
	if err != nil {
		return nil, err
	}
	return encode(wirePlan{each(p.Bound(), func(v *backend.Value) backend.Storage { return plan.Storage[v] }), plan.Scratch})
}

func (s *server) make(ctx context.Context, h header, payload []byte) (io.Closer, error) {
	switch h.verb {
	case allocate:
		return s.device.Alloc(h.size, backend.Local)
	case load:
		var l loading
		if err := decode(payload, &l); err != nil {
			return nil, err
		}
		src, err := l.Source.unpack(s.file)
		if err != nil {
			return nil, err
		}
		return s.device.Load(ctx, src, l.Layout)
	}
	var c compiling
	if err := decode(payload, &c); err != nil {
		return nil, err
	}
	p, buffers := c.Program.unpack(), make(map[*backend.Value]backend.Buffer)
	for i, v := range p.Bound() {
		buffers[v] = object[backend.Buffer](s, c.Buffers[i])
	}
	if c.Seat != nil {
		return team.Compile(s.device, p, buffers, s.link, *c.Seat)
	}
	e, err := s.device.Compile(p, buffers)
	return alone{e}, err
}

// object returns an object, or a stand-in if a race on rank 0 has closed it.
func object[T any](s *server, id int64) T {
	s.mu.Lock()
	defer s.mu.Unlock()
	if o, ok := s.objects[id].(T); ok {
		return o
	}
	return any(gone{}).(T)
}

type gone struct{}

func (gone) ReadAt([]byte, int64) (int, error)  { return 0, backend.ErrClosed }
func (gone) WriteAt([]byte, int64) (int, error) { return 0, backend.ErrClosed }
func (gone) Run(context.Context, []int) error   { return backend.ErrClosed }
func (gone) Bytes() []byte                      { return nil }
func (gone) Close() error                       { return nil }

func (s *server) release(id int64) error {
	o := object[io.Closer](s, id)
	s.mu.Lock()
	delete(s.objects, id)
	s.mu.Unlock()
	return o.Close()
}

// releaseAll goes from the newest, so that executables close before their buffers.
func (s *server) releaseAll() (err error) {
	for _, id := range slices.Backward(slices.Sorted(maps.Keys(s.objects))) {
		err = errors.Join(err, s.release(id))
	}
	return err
}
