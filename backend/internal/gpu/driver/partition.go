package driver

import (
	"cmp"
	"fmt"
	"unsafe"
)

// partitioning holds the functions of green contexts, which drivers have from CUDA 12.4 on.
type partitioning struct {
	Resources function `cuda:"cuDeviceGetDevResource"`
	Split     function `cuda:"cuDevSmResourceSplitByCount"`
	Describe  function `cuda:"cuDevResourceGenerateDesc"`
	Create    function `cuda:"cuGreenCtxCreate"`
	Context   function `cuda:"cuCtxFromGreenCtx"`
	Destroy   function `cuda:"cuGreenCtxDestroy"`
}

// A Share is one of several equal parts of a card's multiprocessors. The zero
// value is the whole card.
type Share struct{ Index, Of int }

// Apart reports whether two shares of one card have no multiprocessor in common.
func (s Share) Apart(other Share) bool { return s.Of == other.Of && s.Index != other.Index }

// resource is CUdevResource.
type resource struct {
	_               [12]uint64
	multiprocessors uint32
	_               [44]byte
}

const (
	resourceMultiprocessors = 1 // a CUdevResourceType
	greenDefaultStream      = 1 // a flag that is required
)

// Confine limits all that the context does from now on to a share of the card,
// and returns the number of multiprocessors in it.
func (c *Context) Confine(share Share) (multiprocessors int, err error) {
	p := new(partitioning)
	if err := bind("cuda", p, c.driver.library); err != nil {
		return 0, fmt.Errorf("the driver is too old to divide a card, which takes CUDA 12.4 (driver 550): %w", err)
	}
	part, err := c.split(p, share)
	if err != nil {
		return 0, err
	}
	var description, green, context uintptr
	if err := c.call(&p.Describe, uintptr(unsafe.Pointer(&description)), uintptr(unsafe.Pointer(part)), 1); err != nil {
		return 0, err
	}
	if err := c.call(&p.Create, uintptr(unsafe.Pointer(&green)), description, c.card.handle, greenDefaultStream); err != nil {
		return 0, err
	}
	c.unconfine = func() { p.Destroy.call(green) }
	if err := c.call(&p.Context, uintptr(unsafe.Pointer(&context)), green); err != nil {
		return 0, err
	}
	return int(part.multiprocessors), c.call(&c.driver.ContextSet, context)
}

// No kernel uses clusters, and a split that ignores them has finer steps. The
// first drivers with green contexts have no such flag.
const (
	ignoreClusters            = 1
	splitFlagsVersion Version = 12050
)

// split finds the largest size of which the card gives enough equal parts. The
// driver rounds sizes up by rules of its own, so this tries each in turn. Equal
// requests give equal parts, and so the shares of one split never overlap.
func (c *Context) split(p *partitioning, share Share) (*resource, error) {
	flags := uintptr(0)
	if c.driver.Version >= splitFlagsVersion {
		flags = ignoreClusters
	}
	var whole resource
	if err := c.call(&p.Resources, c.card.handle, uintptr(unsafe.Pointer(&whole)), resourceMultiprocessors); err != nil {
		return nil, err
	}
	var refusal error
	for size := int(whole.multiprocessors) / share.Of; size > 0; size-- {
		parts, count := make([]resource, share.Of), uint32(share.Of)
		refusal = c.call(&p.Split, uintptr(unsafe.Pointer(&parts[0])), uintptr(unsafe.Pointer(&count)),
			uintptr(unsafe.Pointer(&whole)), 0, flags, uintptr(size))
		if refusal == nil && int(count) == share.Of {
			return &parts[share.Index], nil
		}
	}
	return nil, cmp.Or(refusal, fmt.Errorf("the card's %d multiprocessors do not divide into %d shares", whole.multiprocessors, share.Of))
}
