// Package schedule runs the stages of a program, phase after phase, and lets the
// runs of a pipeline follow each other closely.
package schedule

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/heddle/heddle/backend"
)

// A Schedule runs one runner's stages. One goroutine uses it at a time.
type Schedule struct {
	phases    [][]*Stage
	only      *Stage                 // if there is just one, which needs no goroutine
	lastPhase map[backend.Device]int // in which each device works

	driver  *worker   // does a run that Start began
	helpers []*worker // do all the stages of a phase but the first

	// The current run.
	ctx     context.Context
	counts  []int
	profile bool
	after   []mark
	events  []backend.Event
	started bool

	// Its progress, which later runs on other schedules watch.
	mu       sync.Mutex
	advanced sync.Cond
	runs     uint64 // that Start has begun
	done     int    // phases of the latest
}

// A mark is one run of a schedule.
type mark struct {
	*Schedule
	run uint64
}

// New returns the schedule of stages that are in order of their phases.
func New(stages []*Stage) *Schedule {
	s := &Schedule{lastPhase: map[backend.Device]int{}}
	s.advanced.L = &s.mu
	for i, stage := range stages {
		if i == 0 || stage.Phase != stages[i-1].Phase {
			s.phases = append(s.phases, nil)
		}
		phase := len(s.phases) - 1
		s.phases[phase], s.lastPhase[stage.Device] = append(s.phases[phase], stage), phase
		if len(s.phases[phase]) > len(s.helpers)+1 {
			s.helpers = append(s.helpers, newWorker(s.runStage))
		}
	}
	if len(stages) == 1 {
		s.only = stages[0]
	} else {
		s.driver = newWorker(func(*Stage) error { return s.runPhases() })
	}
	return s
}

// Run does a whole run on the calling goroutine, as far as it can.
func (s *Schedule) Run(ctx context.Context, counts []int) error {
	if s.only != nil {
		if err := s.Start(ctx, counts); err != nil {
			return err
		}
		return s.Wait()
	}
	s.ctx, s.counts = ctx, counts
	return s.runPhases()
}

// Profile is like Run, and returns the steps of each stage.
func (s *Schedule) Profile(ctx context.Context, counts []int) (timings []backend.Timing, err error) {
	s.ctx, s.counts, s.profile = ctx, counts, true
	err = s.runPhases()
	s.profile = false
	for _, phase := range s.phases {
		for _, stage := range phase {
			timings = append(timings, stage.timings...)
		}
	}
	return timings, err
}

// Follow makes the next Start use each device only when the other schedule's
// current run, if it has one, has finished with it.
func (s *Schedule) Follow(other *Schedule) {
	switch {
	case !other.started:
	case other.only == nil:
		s.after = append(s.after, mark{other, other.runs})
	case s.only != nil:
		s.events = append(s.events, other.only.Executable)
	default:
		_ = other.only.Executable.Wait() // its own Wait reports the failure again
	}
}

// Start begins a run. counts must stay as it is until Wait returns.
func (s *Schedule) Start(ctx context.Context, counts []int) (err error) {
	if s.only == nil {
		s.mu.Lock()
		s.runs, s.done = s.runs+1, 0
		s.mu.Unlock()
		s.ctx, s.counts, s.started = ctx, counts, true
		s.driver.jobs <- nil
		return nil
	}
	s.awaitEarlierRuns(s.only.Device)
	if err = s.only.receive(counts); err == nil {
		err = s.only.Executable.Start(ctx, counts, s.events...)
	}
	s.after, s.events, s.started = s.after[:0], s.events[:0], err == nil
	return err
}

// Wait returns the result of the run that Start began.
func (s *Schedule) Wait() error {
	if !s.started {
		return errors.New("no run was started")
	}
	s.started = false
	if s.only != nil {
		return s.only.Executable.Wait()
	}
	return <-s.driver.results
}

// Running reports whether a Start awaits its Wait.
func (s *Schedule) Running() bool { return s.started }

func (s *Schedule) runPhases() (err error) {
	for i, phase := range s.phases {
		if err = s.runPhase(phase); err != nil {
			break
		}
		s.advance(i + 1)
	}
	// Whoever follows this run follows those before it too, even if it failed early.
	for device := range s.lastPhase {
		s.awaitEarlierRuns(device)
	}
	s.advance(len(s.phases))
	s.ctx, s.after = nil, s.after[:0]
	return err
}

func (s *Schedule) runPhase(phase []*Stage) error {
	// Every copy comes before every start, since a stage may overwrite a state that another reads.
	for _, stage := range phase {
		s.awaitEarlierRuns(stage.Device)
		if err := cmp.Or(s.ctx.Err(), stage.receive(s.counts)); err != nil {
			return err
		}
	}
	for i, stage := range phase[1:] {
		s.helpers[i].jobs <- stage
	}
	err := s.runStage(phase[0])
	for _, h := range s.helpers[:len(phase)-1] {
		if other := <-h.results; other != nil {
			err = errors.Join(err, other)
		}
	}
	return err
}

func (s *Schedule) runStage(stage *Stage) error { return stage.run(s.ctx, s.counts, s.profile) }

func (s *Schedule) advance(phases int) {
	s.mu.Lock()
	s.done = phases
	s.mu.Unlock()
	s.advanced.Broadcast()
}

func (s *Schedule) awaitEarlierRuns(device backend.Device) {
	for _, m := range s.after {
		if phase, uses := m.lastPhase[device]; uses {
			m.mu.Lock()
			for m.runs == m.run && m.done <= phase {
				m.advanced.Wait()
			}
			m.mu.Unlock()
		}
	}
}

// Close waits for any run, and closes the stages that were compiled.
func (s *Schedule) Close() (err error) {
	if s.started {
		_ = s.Wait() // nobody wants the result
	}
	for _, w := range append(s.helpers, s.driver) {
		if w != nil {
			close(w.jobs)
		}
	}
	for _, phase := range s.phases {
		for _, stage := range phase {
			if stage.Executable != nil {
				err = errors.Join(err, stage.Executable.Close())
			}
		}
	}
	return err
}

// A worker is a goroutine that lives as long as the schedule, so that a run starts none.
type worker struct {
	jobs    chan *Stage
	results chan error
}

func newWorker(do func(*Stage) error) *worker {
	w := &worker{make(chan *Stage, 1), make(chan error, 1)}
	go func() {
		for stage := range w.jobs {
			w.results <- do(stage)
		}
	}()
	return w
}
