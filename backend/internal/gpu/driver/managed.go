package driver

import (
	"cmp"
	"unsafe"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
)

// anyStream may use a managed allocation.
const anyStream = 1

// The values of CUmem_advise that are given.
const readMostly, notReadMostly, prefer, preferNone = 1, 2, 3, 4

// AllocManaged returns memory whose pages move between the host and the card.
// [Context.Free] undoes it.
func (c *Context) AllocManaged(size int64) ([]byte, launch.Pointer, error) {
	var first *byte
	if err := c.call(&c.driver.ManagedAlloc, uintptr(unsafe.Pointer(&first)), uintptr(size), anyStream); err != nil {
		return nil, 0, err
	}
	if c.driver.HIP {
		// The host keeps off a buffer while a run uses it, so the card may cache it. This is only a hint.
		c.driver.ManagedAdvise.call(uintptr(unsafe.Pointer(first)), uintptr(size), hipCoarseGrain, c.card.handle)
	}
	return unsafe.Slice(first, size), launch.Pointer(uintptr(unsafe.Pointer(first))), nil
}

// side returns the driver's number for the card or the host.
func (c *Context) side(side backend.Side) uintptr {
	if side == backend.HostSide {
		return ^uintptr(0)
	}
	return c.card.handle
}

// Prefetch moves managed pages.
func (s *Stream) Prefetch(address launch.Pointer, size int64, to backend.Side) error {
	return s.call(&s.driver.ManagedPrefetch, uintptr(address), uintptr(size), s.side(to), s.handle)
}

// Advise replaces the advice on managed pages.
func (c *Context) Advise(address launch.Pointer, size int64, advice backend.Advice) error {
	advise := func(what uintptr, side backend.Side) error {
		return c.call(&c.driver.ManagedAdvise, uintptr(address), uintptr(size), what, c.side(side))
	}
	err := cmp.Or(advise(notReadMostly, backend.DeviceSide), advise(preferNone, backend.DeviceSide))
	switch advice {
	case backend.ReadMostly:
		return cmp.Or(err, advise(readMostly, backend.DeviceSide))
	case backend.PreferDevice:
		return cmp.Or(err, advise(prefer, backend.DeviceSide))
	case backend.PreferHost:
		return cmp.Or(err, advise(prefer, backend.HostSide))
	}
	return err
}
