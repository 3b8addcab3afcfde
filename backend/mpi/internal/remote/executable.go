package remote

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/mpi/internal/team"
	"github.com/heddle/heddle/internal/view"
)

var errExecutableClosed = fmt.Errorf("the executable is %w", backend.ErrClosed)

// An executable stands for one on another rank. Start sends a command, and Wait takes its reply.
type executable struct {
	device *device
	id     int64

	mu              sync.Mutex // since an event may be awaited from anywhere
	line            line
	running, closed bool
	result          error
}

func (d *device) compile(p *backend.Program, buffers map[*backend.Value]backend.Buffer, seat *team.Seat) (backend.Executable, error) {
	c := compiling{Program: packProgram(p), Seat: seat}
	for _, v := range p.Bound() {
		b, ok := buffers[v].(*buffer)
		if !ok || b.device != d {
			return nil, fmt.Errorf("%v has no buffer on rank %d", v, d.rank)
		}
		c.Buffers = append(c.Buffers, b.id)
	}
	tag, err := d.client.takeTag()
	if err != nil {
		return nil, err
	}
	e := &executable{device: d, id: d.client.objects.Add(1), line: line{Client: d.client, rank: d.rank, tag: tag}}
	if err := d.ask(header{verb: compile, object: e.id}, c, nil); err != nil {
		d.client.tags <- tag
		return nil, err
	}
	return e, nil
}

func awaitAll(events []backend.Event) error {
	for _, event := range events {
		if err := event.Wait(); err != nil {
			return err
		}
	}
	return nil
}

func (e *executable) Start(ctx context.Context, counts []int, after ...backend.Event) error {
	if err := cmp.Or(awaitAll(after), ctx.Err()); err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.finish()
	if e.result = e.device.usable(); e.closed {
		e.result = errExecutableClosed
	} else if e.result == nil {
		e.result = e.line.send(header{verb: run, object: e.id}, view.Bytes(counts))
	}
	e.running = e.result == nil
	return e.result
}

func (e *executable) finish() {
	if e.running {
		e.running = false
		_, e.result = e.line.receive()
	}
}

func (e *executable) Wait() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.finish()
	return e.result
}

func (e *executable) Close() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return nil
	}
	e.finish()
	e.closed = true
	e.line.tags <- e.line.tag
	return e.device.release(e.id)
}
