package remote

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/mpi/internal/team"
	"github.com/heddle/heddle/internal/op"
)

// A teamer makes teams of one job's devices. Their sums pass between the ranks
// directly, so a whole run takes one command for each.
type teamer struct{ client *Client }

// rankOf returns -1 for a device that is not the job's.
func (t teamer) rankOf(d backend.Device) int {
	if own, ok := d.(*ownDevice); ok && own.teamer == t {
		return 0
	}
	if other, ok := d.(*device); ok && other.teamer == t {
		return other.rank
	}
	return -1
}

func (t teamer) CanTeam(devices []backend.Device) bool {
	return !slices.Contains(each(devices, t.rankOf), -1)
}

func (t teamer) CompileTeam(members []backend.Member) (executables []backend.Executable, err error) {
	ranks := each(members, func(m backend.Member) int { return t.rankOf(m.Device) })
	if slices.Contains(ranks, -1) {
		return nil, errors.New("a team's devices must all be ranks of one job")
	}
	tag, err := t.client.takeTag()
	if err != nil {
		return nil, err
	}
	g := &gate{client: t.client, tag: tag, size: len(members), timeout: t.client.timeout}
	for i, m := range members {
		var e backend.Executable
		seat := team.Seat{Ranks: ranks, Index: i, Tag: tag}
		if own, ok := m.Device.(*ownDevice); ok {
			var member *team.Member
			member, err = team.Compile(own.Device, m.Program, m.Buffers, t.client.link, seat)
			e = &ownMember{member: member}
		} else {
			e, err = m.Device.(*device).compile(m.Program, m.Buffers, &seat)
		}
		if err != nil {
			for _, e := range executables {
				e.Close()
			}
			t.client.tags <- tag
			return nil, err
		}
		executables = append(executables, &gated{
			Executable: e, gate: g, dims: m.Program.Dims,
			verdict: make(chan error, 1), timer: time.NewTimer(t.client.timeout),
		})
	}
	return executables, nil
}

// A gate starts all the members of a team or none, so that no rank is left
// waiting for a sum that will not come.
type gate struct {
	client    *Client
	tag, size int
	timeout   time.Duration
	closed    atomic.Int32 // members

	mu       sync.Mutex
	waiting  []*gated
	objected bool
}

// gated is a member of a team.
type gated struct {
	backend.Executable
	*gate
	dims    []*backend.Dim
	closing sync.Once
	verdict chan error
	timer   *time.Timer
}

func (e *gated) Start(ctx context.Context, counts []int, after ...backend.Event) error {
	if err := e.pass(cmp.Or(awaitAll(after), ctx.Err(), e.usable(), op.CheckCounts(e.dims, counts))); err != nil {
		return err
	}
	// Past the gate every member must start. Rank 0's can still stop the team at a sum.
	if _, own := e.Executable.(*ownMember); !own {
		ctx = context.Background()
	}
	return e.Executable.Start(ctx, counts)
}

func (e *gated) usable() error {
	if other, ok := e.Executable.(*executable); ok {
		return other.device.usable()
	}
	return nil
}

var errNotStarted = errors.New("another member of the team did not start")

// pass waits for every member, and fails if any of them has an objection.
func (e *gated) pass(objection error) error {
	e.mu.Lock()
	e.waiting, e.objected = append(e.waiting, e), e.objected || objection != nil || e.closed.Load() > 0
	if len(e.waiting) == e.size {
		e.open()
	}
	e.mu.Unlock()

	e.timer.Reset(e.timeout)
	defer e.timer.Stop()
	select {
	case err := <-e.verdict:
		return cmp.Or(objection, err)
	case <-e.timer.C:
		e.mu.Lock()
		if slices.Contains(e.waiting, e) {
			e.objected = true
			e.open()
		}
		e.mu.Unlock()
		return cmp.Or(objection, <-e.verdict)
	}
}

// open gives the waiting members their verdict. It needs the lock.
func (g *gate) open() {
	var verdict error
	if g.objected {
		verdict = errNotStarted
	}
	for _, e := range g.waiting {
		e.verdict <- verdict
	}
	g.waiting, g.objected = g.waiting[:0], false
}

func (e *gated) Close() error {
	err := e.Executable.Close()
	e.closing.Do(func() {
		if int(e.closed.Add(1)) == e.size {
			e.client.tags <- e.tag
		}
	})
	return err
}

// ownMember is rank 0's part of a team. It does the whole run in Start.
type ownMember struct {
	mu     sync.Mutex
	member *team.Member // nil once closed
	result error
}

func (o *ownMember) Start(ctx context.Context, counts []int, _ ...backend.Event) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.result = errExecutableClosed; o.member != nil {
		o.result = o.member.Run(ctx, counts)
	}
	return o.result
}

func (o *ownMember) Wait() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.result
}

func (o *ownMember) Close() (err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.member != nil {
		err, o.member = o.member.Close(), nil
	}
	return err
}
