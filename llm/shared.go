package llm

import (
	"sync"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu"
)

// sharedCPU serves the models that name no device, so that together they keep to
// one set of workers and one memory budget. It is open while anyone holds it.
var sharedCPU struct {
	sync.Mutex
	device  backend.Device
	holders int
}

// holdCPU returns the shared CPU device, or one with a number of workers.
func holdCPU(threads int) (device backend.Device, release func() error, err error) {
	if threads != 0 {
		device, err = cpu.Open(&cpu.Options{Threads: threads})
		return device, func() error { return device.Close() }, err
	}
	sharedCPU.Lock()
	defer sharedCPU.Unlock()
	if sharedCPU.holders == 0 {
		if sharedCPU.device, err = cpu.Open(nil); err != nil {
			return nil, nil, err
		}
	}
	sharedCPU.holders++
	return sharedCPU.device, releaseCPU, nil
}

func releaseCPU() error {
	sharedCPU.Lock()
	defer sharedCPU.Unlock()
	if sharedCPU.holders--; sharedCPU.holders > 0 {
		return nil
	}
	return sharedCPU.device.Close()
}
