package driver

import (
	"sync/atomic"
	"unsafe"

	"github.com/heddle/heddle/backend/internal/gpu/launch"
)

// A Context is a card that is bound to the calling OS thread. It and all that
// it makes may be used from that thread alone.
//
// The methods that give something back return no error. They fail only in a
// broken context, whose resources go when it does.
type Context struct {
	driver    *Driver
	card      Card
	primary   uintptr
	unconfine func() // set in a share of the card
	broken    atomic.Pointer[error]

	// args holds the arguments of the calls that a run makes, which would
	// otherwise be allocated.
	args [2]uintptr
}

// Bind makes a card's primary context current on this thread, which must be
// locked to its goroutine. That context is shared with any other user of the
// card in the process.
func (d *Driver) Bind(card Card) (*Context, error) {
	if d.HIP {
		// A card's number stands for its context.
		return &Context{driver: d, card: card, primary: card.handle}, d.call(&d.ContextSet, card.handle)
	}
	var flags, active int32
	if err := d.call(&d.ContextState, card.handle, uintptr(unsafe.Pointer(&flags)), uintptr(unsafe.Pointer(&active))); err != nil {
		return nil, err
	}
	var handle uintptr
	if err := d.call(&d.ContextRetain, uintptr(unsafe.Pointer(&handle)), card.handle); err != nil {
		return nil, err
	}
	c := &Context{driver: d, card: card, primary: handle}
	err := d.call(&d.ContextSet, handle)
	if err == nil && active == 0 {
		// A new context reserves a kilobyte of stack for each thread that the card can
		// hold: 277 MB of an H100, which kernels that keep to their registers never use.
		err = c.call(&d.SetLimit, stackLimit, 0)
	}
	if err != nil {
		c.Release()
		return nil, err
	}
	return c, nil
}

// stackLimit is CU_LIMIT_STACK_SIZE.
const stackLimit = 0

// reserveStack gives each thread at least so many bytes. The driver would
// otherwise do that in the middle of a run, and could run out of memory there.
func (c *Context) reserveStack(bytes uintptr) error {
	var reserved uintptr
	if err := c.call(&c.driver.GetLimit, uintptr(unsafe.Pointer(&reserved)), stackLimit); err != nil || reserved >= bytes {
		return err
	}
	return c.call(&c.driver.SetLimit, stackLimit, bytes)
}

// Release undoes Bind.
func (c *Context) Release() {
	if c.driver.HIP {
		return
	}
	c.driver.ContextSet.call(0)
	if c.unconfine != nil {
		c.unconfine()
	}
	c.driver.ContextRelease.call(c.card.handle)
}

// Broken returns the first error after which the context could not go on, or nil.
// Any thread may call it.
func (c *Context) Broken() error {
	if err := c.broken.Load(); err != nil {
		return *err
	}
	return nil
}

//go:uintptrescapes
func (c *Context) call(f *function, args ...uintptr) error { return c.check(f, f.call(args...)) }

func (c *Context) check(f *function, code Code) error {
	err := c.driver.check(f, code)
	if code.sticky() {
		c.broken.CompareAndSwap(nil, new(err))
	}
	return err
}

// MemoryInfo returns the bytes that are free, and the bytes in all. A context on
// a MIG instance reports the instance's.
func (c *Context) MemoryInfo() (free, total int64, err error) {
	err = c.call(&c.driver.MemoryInfo, uintptr(unsafe.Pointer(&free)), uintptr(unsafe.Pointer(&total)))
	return free, total, err
}

// Alloc returns device memory of arbitrary content, aligned to 256 bytes.
func (c *Context) Alloc(size int64) (address launch.Pointer, err error) {
	err = c.call(&c.driver.Alloc, uintptr(unsafe.Pointer(&address)), uintptr(size))
	return address, err
}

// Free waits for the card and undoes Alloc.
func (c *Context) Free(address launch.Pointer) { _ = c.call(&c.driver.Free, uintptr(address)) }

// Pinned is host memory that the card can address.
type Pinned []byte

// Pointer returns the card's address of p. Addressing is unified in a 64-bit process.
func (p Pinned) Pointer() launch.Pointer {
	return launch.Pointer(uintptr(unsafe.Pointer(unsafe.SliceData(p))))
}

// Pinned memory serves every context, and kernels may address it.
const hostPortable, hostMapped = 1, 2

// AllocPinned returns pinned memory of arbitrary content.
func (c *Context) AllocPinned(size int64) (Pinned, error) {
	flags := uintptr(hostPortable | hostMapped)
	if c.driver.HIP {
		flags |= hipHostCoherent
	}
	var first *byte
	if err := c.call(&c.driver.AllocHost, uintptr(unsafe.Pointer(&first)), uintptr(size), flags); err != nil {
		return nil, err
	}
	return unsafe.Slice(first, size), nil
}

// FreePinned waits for the card and undoes AllocPinned.
func (c *Context) FreePinned(p Pinned) { _ = c.call(&c.driver.FreeHost, uintptr(p.Pointer())) }

// Pin makes memory that the process has into a source for copies. Kernels cannot address it.
func (c *Context) Pin(p Pinned) error {
	return c.call(&c.driver.Register, uintptr(p.Pointer()), uintptr(len(p)), 0)
}

// Unpin undoes Pin.
func (c *Context) Unpin(p Pinned) { _ = c.call(&c.driver.Unregister, uintptr(p.Pointer())) }
