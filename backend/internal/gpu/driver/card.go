package driver

import (
	"errors"
	"fmt"
	"unsafe"
)

// A Card describes one of a driver's devices.
type Card struct {
	Name            string
	Arch            int // the compute capability, as 10 × major + minor
	Wave            int
	Multiprocessors int
	ResidentThreads int // on one multiprocessor
	SharedBytes     int // the most that a block may ask for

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
)

// Cards returns the number of cards that the process can see.
func (d *Driver) Cards() (int, error) {
	var count int32
	err := d.call(&d.DeviceCount, uintptr(unsafe.Pointer(&count)))
	return int(count), err
}

// Card describes the card with the given index.
func (d *Driver) Card(index int) (Card, error) {
	count, err := d.Cards()
	if err != nil {
		return Card{}, err
	}
	if index < 0 || index >= count {
		return Card{}, fmt.Errorf("there is no such card: the process sees %d", count)
	}
	var handle int32
	if err := d.call(&d.DeviceGet, uintptr(unsafe.Pointer(&handle)), uintptr(index)); err != nil {
		return Card{}, err
	}
	var name [256]byte
	err = d.call(&d.DeviceName, uintptr(unsafe.Pointer(&name)), uintptr(len(name)-1), uintptr(handle))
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
		handle:          uintptr(handle),
	}
	return card, err
}
