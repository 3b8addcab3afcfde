package graph

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/tensor"
)

// A ProgramCache lets any axis vary, by keeping a program for each shape that it has
// seen lately. Its programs share their weights, and take turns in the same scratch
// memory, so another shape costs little. The weights' files must stay open.
//
// It is safe for concurrent use. As many calls run at once as there are processors.
type ProgramCache struct {
	device   backend.Device
	options  Options
	capacity int
	running  chan struct{}

	mu      sync.Mutex
	entries map[any]*entry // nil once closed
	recent  []*entry       // the least recently used first
	idle    []*workspace
}

type entry struct {
	key      any
	users    int
	evicted  bool
	building chan struct{} // a lock that a context can interrupt, for the fields below
	program  *Program
	note     any
}

// defaultCapacity covers the lengths that a busy server sees most, at about a megabyte each.
const defaultCapacity = 64

// NewProgramCache returns a cache of at most capacity programs, or 64 if that is not positive.
func NewProgramCache(device backend.Device, options *Options, capacity int) *ProgramCache {
	return &ProgramCache{
		device: device, options: *cmp.Or(options, &Options{}), capacity: cmp.Or(max(capacity, 0), defaultCapacity),
		running: make(chan struct{}, runtime.GOMAXPROCS(0)), entries: map[any]*entry{},
	}
}

// Run computes new tensors from the inputs. If it has no program for the key and for
// those types and shapes, it calls build with an input for each tensor. The key tells
// different builds apart, and may be nil if there is only one.
func (c *ProgramCache) Run(ctx context.Context, key any, build func(g *Graph, inputs []Value) ([]Value, error), inputs ...*tensor.Tensor) (outputs []*tensor.Tensor, err error) {
	type shaped struct {
		key    any
		shapes string
	}
	type values struct{ in, out []Value }
	var shapes strings.Builder
	for i, t := range inputs {
		if t == nil {
			return nil, fmt.Errorf("input %d is nil", i)
		}
		fmt.Fprint(&shapes, t.Type(), t.Shape())
	}
	declare := func(g *Graph) (v values, _ []Value, err error) {
		for _, t := range inputs {
			v.in = append(v.in, g.Input(t.Type(), t.Shape()...))
		}
		if err = g.Err(); err == nil {
			v.out, err = build(g, slices.Clone(v.in))
		}
		return v, v.out, err
	}
	err = WithRunner(ctx, c, shaped{key, shapes.String()}, declare, func(v values, r *Runner) (err error) {
		for i, x := range v.in {
			err = cmp.Or(err, r.SetTensor(x, inputs[i]))
		}
		if err == nil {
			err = r.Run(ctx)
		}
		outputs = make([]*tensor.Tensor, len(v.out))
		for i := 0; i < len(v.out) && err == nil; i++ {
			outputs[i], err = r.Tensor(v.out[i])
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return outputs, nil
}

// WithRunner is the general form of [ProgramCache.Run]. If the cache has no program for
// the key, build makes its graph, and returns the outputs and a note to keep with it.
// Then use receives that note and a runner whose inputs are not set. use must not close
// the runner, keep it or a view of it, or call the cache.
func WithRunner[Note any](ctx context.Context, c *ProgramCache, key any, build func(*Graph) (Note, []Value, error), use func(Note, *Runner) error) (err error) {
	type typed struct{ key any } // each Note has keys of its own
	if !reflect.ValueOf(typed{key}).Comparable() {
		return fmt.Errorf("the key %v is not comparable", key)
	}
	e, err := c.enter(typed{key})
	if err != nil {
		return err
	}
	defer func() {
		if failure := c.leave(e); failure != nil {
			err = errors.Join(err, failure)
		}
	}()
	if err := holding(ctx, e.building, func() error {
		if e.program != nil {
			return nil
		}
		g := New()
		note, outputs, err := build(g)
		if err == nil && len(g.states) > 0 {
			err = errors.New("a cached program cannot have a State, since its runners come and go")
		}
		if e.note = &note; err == nil {
			e.program, err = g.Compile(ctx, c.device, &c.options, outputs...)
		}
		return err
	}); err != nil {
		return err
	}
	return holding(ctx, c.running, func() error {
		w := c.take(e)
		defer c.putBack(w)
		r, err := w.runner(e)
		if err != nil {
			return err
		}
		return use(*e.note.(*Note), r)
	})
}

// holding calls f while it has one of a semaphore's places.
func holding(ctx context.Context, semaphore chan struct{}, f func() error) error {
	select {
	case semaphore <- struct{}{}:
		defer func() { <-semaphore }()
		return f()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// enter returns the entry for a key, which stays in the cache until leave.
func (c *ProgramCache) enter(key any) (*entry, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries == nil {
		return nil, fmt.Errorf("the cache is %w", backend.ErrClosed)
	}
	e := c.entries[key]
	if e == nil {
		e = &entry{key: key, building: make(chan struct{}, 1)}
		c.entries[key] = e
	}
	e.users++
	c.recent = append(slices.DeleteFunc(c.recent, func(other *entry) bool { return other == e }), e)
	return e, nil
}

func (c *ProgramCache) leave(e *entry) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	e.users--
	return c.trim()
}

// trim evicts the entries that failed or are too many, unless they are in use. It comes
// after a new program has loaded, so the weights that they share are never let go.
func (c *ProgramCache) trim() (err error) {
	room := c.capacity
	for _, e := range slices.Backward(c.recent) {
		switch {
		case e.users > 0:
		case e.program != nil && room > 0:
			room--
		default:
			delete(c.entries, e.key)
			if e.evicted = true; e.program != nil {
				err = errors.Join(err, e.program.Close())
			}
		}
	}
	c.recent = slices.DeleteFunc(c.recent, func(e *entry) bool { return e.evicted })
	for _, w := range c.idle {
		err = errors.Join(err, w.closeRunners(func(e *entry, _ *Runner) bool { return e.evicted }))
	}
	return err
}

// take returns a workspace for one call, and prefers one that has run the entry before.
func (c *ProgramCache) take(e *entry) *workspace {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.idle) == 0 {
		return newWorkspace()
	}
	i := max(slices.IndexFunc(c.idle, func(w *workspace) bool { return w.runners[e] != nil }), 0)
	w := c.idle[i]
	c.idle = slices.Delete(c.idle, i, i+1)
	return w
}

func (c *ProgramCache) putBack(w *workspace) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.idle = slices.Insert(c.idle, 0, w)
}

// Close releases the cache's memory. Calls in progress finish, and then release theirs.
func (c *ProgramCache) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries, c.capacity = nil, 0
	return c.trim()
}
