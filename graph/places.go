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
	value  *op.Value
	device backend.Device
	backend.Storage
	index int // in Program.buffers
}

// A transfer brings a value to a segment that cannot reach it where it is.
type transfer struct{ from, to *place }

func (p *Program) newPlace(v *op.Value, device backend.Device, storage backend.Storage) *place {
	p.buffers = append(p.buffers, &place{v, device, storage, len(p.buffers)})
	return p.buffers[len(p.buffers)-1]
}

// planBuffers decides what buffers a runner needs, and what is copied between them.
func (p *Program) planBuffers(main backend.Device, kind backend.MemoryKind) error {
	p.places = map[*op.Value]*place{}
	users, infos := map[*op.Value][]*segment{}, map[backend.Device]backend.Info{}
	var passed []*op.Value
	for _, s := range p.segments {
		// A device measures its free memory for Info, which is a tenth of a small program's compilation.
		if _, ok := infos[s.Device]; !ok && (len(p.segments) > 1 || kind != backend.Local) {
			info := s.Device.Info()
			info.Host = info.Host && !info.Remote
			infos[s.Device] = info
		}
		for _, v := range s.Program.States {
			if p.places[v] == nil {
				p.places[v] = p.newPlace(v, s.Device, s.plan.Storage[v])
			}
			s.places[v] = p.places[v]
		}
		for _, v := range slices.Concat(s.Program.Inputs, s.Program.Outputs) {
			if users[v] == nil {
				passed = append(passed, v)
			}
			users[v] = append(users[v], s)
		}
	}
	// What no segment binds can still be set and read, and an input can size a Dim.
	for _, v := range slices.Concat(p.whole.States, p.whole.Inputs) {
		if v.State != nil && p.places[v] == nil {
			p.places[v] = p.newPlace(v, cmp.Or(p.placed.States[v], main), backend.Storage{Bytes: v.Bytes()})
		} else if v.State == nil && users[v] == nil {
			p.places[v] = p.newPlace(v, host.Device{}, backend.Storage{Bytes: v.Bytes()})
		}
	}

	for _, v := range passed {
		first := users[v][0]
		if info := infos[first.Device]; kind != backend.Local && !info.Host && p.isPublic(v) {
			if !slices.Contains(info.Kinds, kind) {
				return fmt.Errorf("%s does not offer %v memory", info.Name, kind)
			}
			first.plan.Storage[v] = backend.Storage{Bytes: first.plan.Storage[v].Bytes, Kind: kind}
		}
		p.share(v, users[v], infos)
		p.places[v] = first.places[v]

		filled := []*place{p.places[v]}
		if origin := first.Origin[v]; origin != nil && origin != v {
			filled[0] = p.places[origin]
		}
		for _, s := range users[v] {
			if to := s.places[v]; !slices.Contains(filled, to) {
				s.copies, filled = append(s.copies, transfer{filled[0], to}), append(filled, to)
			}
		}
	}
	return nil
}

func (p *Program) isPublic(v *op.Value) bool {
	return slices.Contains(p.whole.Inputs, v) || slices.Contains(p.whole.Outputs, v)
}

// share gives the segments that bind v as few buffers as they can all reach.
// Devices choose before the host does, since it can use their coherent memory.
func (p *Program) share(v *op.Value, users []*segment, infos map[backend.Device]backend.Info) {
	order := func(s *segment) int {
		switch {
		case s.Device == host.Device{}:
			return 2
		case infos[s.Device].Host:
			return 1
		}
		return 0
	}
	var made []*place
	for _, s := range slices.SortedStableFunc(slices.Values(users), func(a, b *segment) int { return order(a) - order(b) }) {
		want := s.plan.Storage[v]
		i := slices.IndexFunc(made, func(b *place) bool {
			addressable := infos[b.device].Host || b.Kind != backend.Local
			return b.Bytes >= want.Bytes && (b.device == s.Device && b.Kind == want.Kind || infos[s.Device].Host && addressable)
		})
		if i < 0 {
			i, made = len(made), append(made, p.newPlace(v, s.Device, want))
		}
		s.places[v] = made[i]
	}
}
