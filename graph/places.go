package graph

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph/internal/host"
	"github.com/heddle/heddle/internal/op"
)

// A place is a buffer that each runner has.
type place struct {
	value  *op.Value // the first that it holds
	device backend.Device
	backend.Storage
	index int // in Program.buffers
}

// A transfer brings a value to a segment that cannot reach it where it is.
type transfer struct {
	value    *op.Value
	from, to *place
}

func (p *Program) newPlace(v *op.Value, device backend.Device, storage backend.Storage) *place {
	p.buffers = append(p.buffers, &place{v, device, storage, len(p.buffers)})
	return p.buffers[len(p.buffers)-1]
}

// A planner decides what buffers a runner needs, and what is copied between them.
type planner struct {
	*Program
	kind  backend.MemoryKind
	infos map[backend.Device]backend.Info

	// busyUntil has the last phase that uses each place which only passes values between segments.
	busyUntil map[*place]int
}

func (p *Program) planBuffers(main backend.Device, kind backend.MemoryKind) error {
	p.places = map[*op.Value]*place{}
	l := planner{p, kind, map[backend.Device]backend.Info{}, map[*place]int{}}
	for _, s := range p.allSegments() {
		// A device measures its free memory for Info, which is a tenth of a small program's compilation.
		if _, ok := l.infos[s.Device]; !ok && (len(p.segments) > 1 || kind != backend.Local) {
			info := s.Device.Info()
			info.Host = info.Host && !info.Remote
			l.infos[s.Device] = info
		}
		for _, v := range s.Program.States {
			if p.places[v] == nil {
				p.places[v] = p.newPlace(v, s.Device, s.plan.Storage[v])
			}
			s.places[v] = p.places[v]
		}
	}
	// What no segment binds can still be set and read, and an input can size a Dim.
	for _, v := range slices.Concat(p.whole.States, p.whole.Inputs) {
		if v.State != nil && p.places[v] == nil {
			p.places[v] = p.newPlace(v, cmp.Or(p.placed.States[v], main), backend.Storage{Bytes: v.Bytes()})
		} else if v.State == nil && !p.reads(v) {
			p.places[v] = p.newPlace(v, host.Device{}, backend.Storage{Bytes: v.Bytes()})
		}
	}

	_, err := l.connect(p.segments)
	if err == nil && p.stream != nil {
		p.stream.copies, err = l.connect(p.stream.segments)
	}
	return err
}

// reads reports whether any segment reads an input.
func (p *Program) reads(input *op.Value) bool {
	return slices.ContainsFunc(p.segments, func(s *segment) bool { return s.Origin[input] != nil })
}

// connect gives places to the values that pass in and out of the segments of one way to run. The first
// way decides where the host finds inputs and outputs. A later one may need copies at its end, which are returned.
func (l planner) connect(segments []*segment) (last []transfer, err error) {
	users := map[*op.Value][]*segment{}
	var passed []*op.Value
	for _, s := range segments {
		for _, v := range slices.Concat(s.Program.Inputs, s.Program.Outputs) {
			if users[v] == nil {
				passed = append(passed, v)
			}
			users[v] = append(users[v], s)
		}
	}
	for b := range l.busyUntil {
		l.busyUntil[b] = -1
	}
	for _, v := range passed {
		first := users[v][0]
		if info := l.infos[first.Device]; l.kind != backend.Local && !info.Host && l.isPublic(v) {
			if !slices.Contains(info.Kinds, l.kind) && l.places[v] == nil {
				return nil, fmt.Errorf("%s does not offer %v memory", info.Name, l.kind)
			} else if slices.Contains(info.Kinds, l.kind) {
				first.plan.Storage[v] = backend.Storage{Bytes: first.plan.Storage[v].Bytes, Kind: l.kind}
			}
		}
		if l.share(v, users[v]); l.places[v] == nil && l.isPublic(v) {
			l.places[v] = first.places[v]
		}

		filled := []*place{cmp.Or(l.places[first.Origin[v]], first.places[v])}
		for _, s := range users[v] {
			if to := s.places[v]; !slices.Contains(filled, to) {
				s.copies, filled = append(s.copies, transfer{v, filled[0], to}), append(filled, to)
			}
		}
		if to := l.places[v]; to != nil && !slices.Contains(filled, to) {
			last = append(last, transfer{v, filled[0], to})
		}
	}
	return last, nil
}

func (p *Program) isPublic(v *op.Value) bool {
	return slices.Contains(p.whole.Inputs, v) || slices.Contains(p.whole.Outputs, v)
}

// share gives the segments that bind v as few buffers as they can all reach.
// Devices choose before the host does, since it can use their coherent memory.
func (l planner) share(v *op.Value, users []*segment) {
	order := func(s *segment) int {
		switch {
		case s.Device == host.Device{}:
			return 2
		case l.infos[s.Device].Host:
			return 1
		}
		return 0
	}
	var made []*place
	if l.places[v] != nil {
		made = append(made, l.places[v])
	}
	for _, s := range slices.SortedStableFunc(slices.Values(users), func(a, b *segment) int { return order(a) - order(b) }) {
		want := s.plan.Storage[v]
		i := slices.IndexFunc(made, func(b *place) bool {
			addressable := l.infos[b.device].Host || b.Kind != backend.Local
			return b.Bytes >= want.Bytes && (b.device == s.Device && b.Kind == want.Kind || l.infos[s.Device].Host && addressable)
		})
		if i < 0 {
			i, made = len(made), append(made, l.take(v, s.Device, want, users[0].Phase, users[len(users)-1].Phase))
		}
		s.places[v] = made[i]
	}
}

// take returns a place that is free from one phase to another. Layers that alternate between devices so share a few.
func (l planner) take(v *op.Value, device backend.Device, want backend.Storage, first, last int) *place {
	if l.isPublic(v) {
		return l.newPlace(v, device, want)
	}
	i := slices.IndexFunc(l.buffers, func(b *place) bool {
		busy, passes := l.busyUntil[b]
		return passes && busy < first && b.device == device && b.Storage == want
	})
	if i < 0 {
		i = l.newPlace(v, device, want).index
	}
	l.busyUntil[l.buffers[i]] = last
	return l.buffers[i]
}
