package gpu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/gpu/driver"
)

// teamPatience is how long a member waits for the others, on the host and on the
// card. It must outlast any other run that is ahead of theirs.
const teamPatience = 10 * time.Second

// CanTeam implements [backend.Teamer]. Members wait for each other in kernels,
// so none may need another's multiprocessors.
func (d *Device) CanTeam(devices []backend.Device) bool {
	for i, device := range devices {
		a, ok := device.(*Device)
		if !ok || !a.context.SameDriver(d.context) {
			return false
		}
		for _, earlier := range devices[:i] {
			if b := earlier.(*Device); a.sameCard(b) && !a.config.Share.Apart(b.config.Share) {
				return false
			}
		}
	}
	return len(devices) <= maxMembers
}

func (d *Device) sameCard(other *Device) bool { return d.config.Card == other.config.Card }

// A team starts its members' runs as one.
//
// A kernel that waits for a peer must never be on a card while that peer's thread
// is doing something else, since freeing memory or loading code waits for the
// card. And two teams that share devices must reach them in the same order. So
// the last member to be started posts all their runs, and the threads meet before
// and after they launch.
type team struct {
	members  []*member
	patience time.Duration

	communicators []driver.Communicator // one for each member, or none
	left          atomic.Bool           // they have been closed

	mu      sync.Mutex
	started []*member   // and not yet posted
	timer   *time.Timer // fails them if the rest never come
	open    int         // members
}

// posting orders all jobs in which the threads of a team wait for each other.
var posting sync.Mutex

// A member is an executable in a team, and the job of its run.
type member struct {
	run        *executable
	team       *team
	mailbox    *buffer
	roundsDone *buffer    // with the team, and then alone
	met        chan error // each member's thread says here whether it can launch
	launched   chan error // and here that it has
	closed     sync.Once
}

// CompileTeam implements [backend.Teamer].
func (d *Device) CompileTeam(members []backend.Member) ([]backend.Executable, error) {
	given := make([]backend.Device, len(members))
	for i, m := range members {
		given[i] = m.Device
	}
	if !d.CanTeam(given) {
		return nil, d.named(errors.New("these devices cannot form a team"))
	}
	t := &team{patience: cmp.Or(d.config.TeamPatience, teamPatience), open: len(members)}
	t.timer = time.AfterFunc(t.patience, t.giveUp)
	t.timer.Stop()
	executables := make([]backend.Executable, len(members))
	for i := range members {
		m := &member{team: t, met: make(chan error, len(members)), launched: make(chan error, len(members))}
		t.members, executables[i] = append(t.members, m), m
	}
	if err := t.compile(members); err != nil {
		for _, m := range t.members {
			m.Close()
		}
		return nil, err
	}
	return executables, nil
}

func (t *team) compile(members []backend.Member) error {
	devices := make([]*Device, len(members))
	for i, m := range members {
		devices[i] = m.Device.(*Device)
	}
	capacity, mailboxBytes := mailboxSize(largestSum(members[0].Program), len(members))
	mail := sumParams{Capacity: capacity, Patience: uint64(t.patience), Members: int32(len(members))}
	kind := backend.Local
	if !slices.ContainsFunc(devices, func(d *Device) bool { return !d.sameCard(devices[0]) }) {
		mail.OneCard = 1
	} else if !allReach(devices) {
		kind = backend.Coherent
	} else if devices[0].config.Driver.HIP {
		kind = fineGrained
	}
	for i, m := range t.members {
		err := devices[i].do(func() (err error) {
			if m.mailbox, err = devices[i].allocZeros(mailboxBytes, kind); err == nil {
				m.roundsDone, err = devices[i].allocZeros(2*sumBlocks*wordBytes, backend.Local)
			}
			return err
		})
		if err != nil {
			return err
		}
		if m.run, err = devices[i].newExecutable(members[i].Program, members[i].Buffers, nil); err != nil {
			return err
		}
		mail.Mailboxes[i] = m.mailbox.address
	}
	if kind != backend.Coherent {
		t.join(devices, largestSum(members[0].Program))
	}
	for i, m := range t.members {
		mail.Rank, mail.RoundsDone = int32(i), m.roundsDone.address
		if m.run.team.sumParams = mail; t.communicators != nil {
			m.run.team.communicator = &t.communicators[i]
		}
	}
	if t.communicators != nil {
		return t.captureInStep()
	}
	return t.each(func(i int) error { return t.members[i].run.captureLadder() })
}

// each calls f with the index of every member, all at once.
func (t *team) each(f func(int) error) error {
	failures := make([]error, len(t.members))
	var calls sync.WaitGroup
	for i := range t.members {
		calls.Go(func() { failures[i] = f(i) })
	}
	calls.Wait()
	return errors.Join(failures...)
}

func (m *member) Start(ctx context.Context, counts []int, after ...backend.Event) error {
	if err := m.run.ready(ctx, counts); err != nil {
		return err
	}
	for _, event := range after {
		if err := event.Wait(); err != nil {
			return err
		}
	}
	m.arrive()
	return nil
}

// Profile implements [backend.Profiler]. A sum's time includes the wait for the other members.
func (m *member) Profile(ctx context.Context, counts []int) ([]backend.Timing, error) {
	return m.run.profile(ctx, counts, func() error {
		m.arrive()
		return m.Wait()
	})
}

// arrive adds the member to those that have been started.
func (m *member) arrive() {
	m.run.running, m.run.result = true, nil

	t := m.team
	t.mu.Lock()
	defer t.mu.Unlock()
	t.started = append(t.started, m)
	switch {
	case t.open < len(t.members):
		t.fail(backend.ErrClosed)
	case t.left.Load():
		t.fail(errDisbanded)
	case len(t.started) == len(t.members):
		t.timer.Stop()
		t.post()
	case len(t.started) == 1:
		t.timer.Reset(t.patience)
	}
}

func (t *team) post() {
	posting.Lock()
	defer posting.Unlock()
	for _, m := range t.members {
		if err := m.run.device.thread.post(m); err != nil {
			go m.agree(err) // its thread has ended, but the others expect an answer
		}
	}
	t.started = t.started[:0]
}

func (t *team) giveUp() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.fail(fmt.Errorf("the rest of its team was not started within %v", t.patience))
}

// fail ends the runs that were started and not posted.
func (t *team) fail(err error) {
	for _, m := range t.started {
		m.run.done <- err
	}
	t.started = t.started[:0]
}

// meet tells every member something, and returns the first error that any tells this one.
func (m *member) meet(place func(*member) chan error, own error) (first error) {
	for _, other := range m.team.members {
		place(other) <- own
	}
	for range m.team.members {
		if m.run.device.thread.polls() {
			poll(place(m), meetPatience)
		}
		first = cmp.Or(first, <-place(m))
	}
	return first
}

// agree reports whether every member can launch, and otherwise ends the run.
func (m *member) agree(own error) bool {
	err := m.meet(func(m *member) chan error { return m.met }, own)
	if err != nil {
		m.run.done <- err
	}
	return err == nil
}

func (m *member) begin() (pending bool) {
	if !m.agree(m.run.stage()) {
		return false
	}
	if pending = m.run.launch(); !pending {
		m.team.leave(true)
	}
	_ = m.meet(func(m *member) chan error { return m.launched }, nil)
	return pending
}

func (m *member) finished(wait bool) bool {
	finished := m.run.finished(wait)
	if m.run.device.context.Broken() != nil {
		m.team.leave(true)
	}
	return finished
}

func (m *member) Wait() error {
	// The goroutine that starts another member may be waiting for this processor.
	runtime.Gosched()
	err := m.run.Wait()
	if err == nil && m.team.left.Load() {
		return m.run.device.named(errDisbanded)
	}
	return err
}

// Close leaves the mailboxes to the last member, since a peer's run may still be writing to them.
func (m *member) Close() error {
	m.closed.Do(func() {
		t := m.team
		t.mu.Lock()
		t.open--
		last := t.open == 0
		t.timer.Stop()
		t.fail(backend.ErrClosed)
		t.mu.Unlock()
		if m.run != nil {
			m.run.Close()
		}
		if last {
			t.leave(false)
			for _, each := range t.members {
				closeBuffers(each.mailbox, each.roundsDone)
			}
		}
	})
	return nil
}

func closeBuffers(buffers ...*buffer) {
	for _, b := range buffers {
		if b != nil {
			b.Close()
		}
	}
}
