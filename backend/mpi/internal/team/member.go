package team

import (
	"cmp"
	"context"
	"errors"
	"maps"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/mpi/internal/link"
	"github.com/heddle/heddle/internal/view"
)

// A Member is one rank's compiled part of a team.
type Member struct {
	steps       []step
	executables []backend.Executable // for each step; nil for a sum
	buffers     map[*backend.Value]backend.Buffer
	slots       []backend.Buffer
	summer      *summer
	values      []float32 // of the current sum
}

// Compile is the device's Compile, for a program that holds sums.
func Compile(device backend.Device, p *backend.Program, buffers map[*backend.Value]backend.Buffer, l link.Link, seat Seat) (*Member, error) {
	layout, err := lay(device, p)
	if err != nil {
		return nil, err
	}
	m := &Member{
		steps: layout.steps, executables: make([]backend.Executable, len(layout.steps)),
		buffers: make(map[*backend.Value]backend.Buffer),
		summer:  newSummer(l, seat, layout.longest), values: make([]float32, layout.longest),
	}
	maps.Copy(m.buffers, buffers)
	if err := m.bind(device, layout); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

func (m *Member) bind(device backend.Device, l layout) error {
	for _, size := range l.slots {
		buffer, err := device.Alloc(size, backend.Local)
		if err != nil {
			return err
		}
		m.slots = append(m.slots, buffer)
	}
	for v, slot := range l.slotOf {
		m.buffers[v] = m.slots[slot]
	}
	for i, s := range m.steps {
		own := make(map[*backend.Value]backend.Buffer)
		for _, v := range s.bound() {
			if own[v] = m.buffers[v]; own[v] == nil {
				return errors.New("no buffer is given for " + v.String())
			}
		}
		if s.piece != nil {
			e, err := device.Compile(s.piece, own)
			if err != nil {
				return err
			}
			m.executables[i] = e
		}
	}
	return nil
}

// Run does a whole run, with valid counts that every member shares. If one member
// fails, all stop at the next sum, and the team can run again.
func (m *Member) Run(ctx context.Context, counts []int) (err error) {
	for i, s := range m.steps {
		if e := m.executables[i]; e != nil {
			if err == nil {
				if err = e.Start(ctx, counts); err == nil {
					err = e.Wait()
				}
			}
			continue
		}
		x := m.values[:s.sum.Out[0].Elements(counts)]
		if len(x) == 0 {
			continue
		}
		if len(s.sum.In) == 0 {
			clear(x)
		} else if err == nil {
			_, err = m.buffers[stored(s.sum.In[0])].ReadAt(view.Bytes(x), 0)
		}
		if err := cmp.Or(err, m.summer.sum(x, err != nil)); err != nil {
			return err
		}
		_, err = m.buffers[s.sum.Out[0]].WriteAt(view.Bytes(x), 0)
	}
	return err
}

// Close releases what Compile reserved.
func (m *Member) Close() (err error) {
	for _, e := range m.executables {
		if e != nil {
			err = errors.Join(err, e.Close())
		}
	}
	for _, b := range m.slots {
		err = errors.Join(err, b.Close())
	}
	return err
}
