//go:build (darwin || linux) && (amd64 || arm64)

package mtl

import (
	"sync"
	"time"

	"github.com/heddle/heddle/backend/metal/internal/objc"
)

var (
	respondsTo       = objc.Declare("respondsToSelector:")
	newResidencySet  = objc.Declare("newResidencySetWithDescriptor:error:")
	addAllocation    = objc.Declare("addAllocation:")
	removeAllocation = objc.Declare("removeAllocation:")
	requestResidency = objc.Declare("requestResidency")
	endResidency     = objc.Declare("endResidency")
)

// macOS unwires the memory of a GPU that has gone idle, even in a residency set, and the
// next run must wire it all again. So the request is repeated until KeepResident has passed
// since the last run. Tests shorten these.
var (
	RequestInterval = 100 * time.Millisecond
	KeepResident    = 3 * time.Minute
)

// A Residency is a set of buffers that stay wired between runs. Before macOS 15, and
// after the GPU's release, its methods do nothing.
type Residency struct {
	mu         sync.Mutex
	set        objc.ID
	changed    bool // since the last commit
	requesting bool
	until      time.Time
}

// open leaves the set nil if it cannot be made, since that costs only time.
func (r *Residency) open(p *objc.Pool, device objc.ID) {
	if byte(p.Send(device, respondsTo, newResidencySet.Address())) != 0 {
		descriptor := p.New("MTLResidencySetDescriptor")
		defer p.Release(descriptor)
		r.set, _ = p.Try(device, newResidencySet, uintptr(descriptor))
	}
}

func (r *Residency) with(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.set != 0 {
		f()
	}
}

// Add has a buffer wired from the next run on.
func (r *Residency) Add(p *objc.Pool, buffer objc.ID) {
	r.with(func() {
		p.Send(r.set, addAllocation, uintptr(buffer))
		r.changed = true
	})
}

// Remove undoes Add. It commits at once, since the set retains the buffer until then.
func (r *Residency) Remove(p *objc.Pool, buffer objc.ID) {
	r.with(func() {
		p.Send(r.set, removeAllocation, uintptr(buffer))
		p.Send(r.set, commit)
	})
}

// Renew is called for each run.
func (r *Residency) Renew(p *objc.Pool) {
	r.with(func() {
		if r.until = time.Now().Add(KeepResident); r.changed {
			p.Send(r.set, commit)
			r.changed = false
		}
		if !r.requesting {
			r.requesting = true
			go r.request(RequestInterval)
		}
	})
}

func (r *Residency) request(interval time.Duration) {
	for more := true; more; time.Sleep(interval) {
		more = false
		r.with(func() {
			p := objc.Push()
			defer p.Pop()
			if more = time.Now().Before(r.until); more {
				p.Send(r.set, requestResidency)
			} else {
				p.Send(r.set, endResidency)
			}
			r.requesting = more
		})
	}
}

func (r *Residency) close(p *objc.Pool) {
	r.with(func() {
		if r.requesting {
			p.Send(r.set, endResidency)
		}
		p.Release(r.set)
		r.set = 0
	})
}
