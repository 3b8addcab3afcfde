package remote

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync/atomic"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/mpi/internal/team"
	"github.com/heddle/heddle/tensor"
)

// ownDevice is rank 0's device, able to join teams.
type ownDevice struct {
	backend.Device
	teamer
}

func (d *ownDevice) Info() backend.Info {
	info := d.Device.Info()
	info.Name = deviceName(0, info.Name)
	return info
}

func (d *ownDevice) Plan(p *backend.Program) (backend.Plan, error) { return team.Plan(d.Device, p) }

// A device stands for another rank's. Rank 0 can address none of its memory.
type device struct {
	teamer
	rank int
	shut atomic.Bool
}

func (d *device) usable() error {
	if d.shut.Load() || d.client.closed() {
		return fmt.Errorf("the device of rank %d is %w", d.rank, backend.ErrClosed)
	}
	return nil
}

// ask makes a call with an argument and a result in gob. Either may be nil.
func (d *device) ask(h header, argument, result any) (err error) {
	var payload []byte
	if err = d.usable(); err == nil && argument != nil {
		payload, err = encode(argument)
	}
	if err == nil {
		payload, err = d.client.call(d.rank, h, payload)
	}
	if err != nil || result == nil {
		return err
	}
	return decode(payload, result)
}

func (d *device) Info() (info backend.Info) {
	if err := d.ask(header{verb: inform}, nil, &info); err != nil {
		info = backend.Info{Name: "lost", Description: err.Error()}
	}
	info.Name, info.Pool = deviceName(d.rank, info.Name), strings.TrimPrefix(info.Pool, hostPrefix())
	info.Kinds, info.Coherence, info.PageFaults, info.Remote = nil, backend.Incoherent, false, true
	return info
}

// hostPrefix tells the memory pools of different hosts apart. Ranks on one host share theirs.
func hostPrefix() string {
	name, _ := os.Hostname() // hosts with no name count as one, which errs on the safe side
	return name + "/"
}

func (d *device) Supports(n *backend.Node) (supported bool) {
	node := packProgram(&backend.Program{Nodes: []*backend.Node{n}})
	if _, err := encode(node); err != nil { // an op that the other rank cannot know
		return false
	}
	// If the rank is lost, Plan will say so, which is better than a refusal.
	return d.ask(header{verb: support}, node, &supported) != nil || supported
}

func (d *device) Plan(p *backend.Program) (backend.Plan, error) {
	var w wirePlan
	if err := d.ask(header{verb: plan}, packProgram(p), &w); err != nil {
		return backend.Plan{}, err
	}
	result := backend.Plan{Storage: make(map[*backend.Value]backend.Storage), Scratch: w.Scratch}
	for i, v := range p.Bound() {
		result.Storage[v] = backend.Storage{Bytes: w.Storage[i].Bytes, Layout: w.Storage[i].Layout}
	}
	return result, nil
}

func (d *device) Alloc(size int64, kind backend.MemoryKind) (backend.Buffer, error) {
	if kind != backend.Local {
		return nil, fmt.Errorf("the device of rank %d offers no %v memory to rank 0", d.rank, kind)
	}
	return d.newBuffer(header{verb: allocate, size: size}, nil)
}

func (d *device) Load(ctx context.Context, src tensor.Source, layout backend.Layout) (backend.Buffer, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	source, err := d.client.catalog.pack(src)
	if err != nil {
		return nil, err
	}
	h := header{verb: load}
	if layout == "" { // any other is the device's own business
		h.size, _ = src.Type().Size(src.Shape())
	}
	return d.newBuffer(h, loading{source, layout})
}

func (d *device) Compile(p *backend.Program, buffers map[*backend.Value]backend.Buffer) (backend.Executable, error) {
	return d.compile(p, buffers, nil)
}

// Close leaves the real device to its rank, which releases everything when the job ends.
func (d *device) Close() error {
	d.shut.Store(true)
	return nil
}

// release closes an object, unless the end of the job has.
func (d *device) release(object int64) error {
	if d.client.closed() {
		return nil
	}
	_, err := d.client.call(d.rank, header{verb: release, object: object}, nil)
	return err
}
