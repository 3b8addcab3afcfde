package driver

import (
	"errors"
	"fmt"
	"strings"
	"unsafe"
)

// A Card describes one of a driver's devices.
type Card struct {
	Name            string
	UUID            string // "GPU-…", or "MIG-…" for an instance; empty if the card has none
	Arch            int    // the compute capability, as 10 × major + minor
	Wave            int
	Wavefront       int // on an AMD card, the lanes of the hardware; else 0
	Multiprocessors int
	ResidentThreads int  // on one multiprocessor
	SharedBytes     int  // the most that a block may ask for
	Integrated      bool // the card has no memory of its own
	Unified         bool // the card and the host share their memory, or reach each other's at full speed
	PageFaults      bool // managed pages move on demand, even while kernels run

	AMD AMDCard // zero for NVIDIA's

	handle uintptr
}

// The values of CUdevice_attribute that describe a card.
const (
	attributeWave            = 10
	attributeMultiprocessors = 16
	attributeResidentThreads = 39
	attributeMajor           = 75
	attributeMinor           = 76
	attributeSharedBytes     = 97
	attributeIntegrated      = 18
	attributePageFaults      = 89
	attributeHostPageTables  = 100
)

// Cards returns the number of cards that the process can see.
func (d *Driver) Cards() (int, error) {
	var count int32
	err := d.call(&d.DeviceCount, uintptr(unsafe.Pointer(&count)))
	return int(count), err
}

// Card describes the card with the given index.
func (d *Driver) Card(index int) (Card, error) {
	if d.HIP {
		return d.hipCard(index)
	}
	var handle int32
	if err := d.call(&d.DeviceGet, uintptr(unsafe.Pointer(&handle)), uintptr(index)); err != nil {
		return Card{}, err
	}
	var name [256]byte
	err := d.call(&d.DeviceName, uintptr(unsafe.Pointer(&name)), uintptr(len(name)-1), uintptr(handle))
	attribute := func(which uintptr) int {
		var value int32
		err = errors.Join(err, d.call(&d.DeviceAttribute, uintptr(unsafe.Pointer(&value)), which, uintptr(handle)))
		return int(value)
	}
	card := Card{
		Name:            goString(&name[0]),
		Arch:            10*attribute(attributeMajor) + attribute(attributeMinor),
		Wave:            attribute(attributeWave),
		Multiprocessors: attribute(attributeMultiprocessors),
		ResidentThreads: attribute(attributeResidentThreads),
		SharedBytes:     attribute(attributeSharedBytes),
		Integrated:      attribute(attributeIntegrated) != 0,
		Unified:         attribute(attributeIntegrated)+attribute(attributeHostPageTables) > 0,
		PageFaults:      attribute(attributePageFaults) != 0,
		handle:          uintptr(handle),
	}
	var id [16]byte
	err = errors.Join(err, d.call(&d.DeviceUUID, uintptr(unsafe.Pointer(&id)), card.handle))
	kind := "GPU"
	if card.MIG() {
		kind = "MIG"
	}
	card.UUID = fmt.Sprintf("%s-%x-%x-%x-%x-%x", kind, id[:4], id[4:6], id[6:8], id[8:10], id[10:])
	return card, err
}

// MIG reports whether this is an instance on a card, which the driver names as
// in "NVIDIA A100-SXM4-40GB MIG 1g.5gb".
func (c Card) MIG() bool { return strings.Contains(c.Name, " MIG ") }
