package driver

import (
	"errors"
	"unsafe"
)

// Reach lets this context's kernels address the memory of another card. The
// driver's word for it is not enough: behind some bridges and IOMMUs, such
// writes are lost or garbled. Access lasts as long as the contexts do.
func (c *Context) Reach(peer *Context) error {
	var possible int32
	if err := c.call(&c.driver.PeerPossible, uintptr(unsafe.Pointer(&possible)), c.card.handle, peer.card.handle); err != nil {
		return err
	}
	if possible == 0 {
		return errors.New("the driver offers no peer access")
	}
	if err := c.call(&c.driver.PeerEnable, peer.primary, 0); !Is(err, peerEnabled) {
		return err
	}
	return nil
}

// SameDriver reports whether two contexts can exchange pinned memory.
func (c *Context) SameDriver(other *Context) bool { return c.driver.library == other.driver.library }
