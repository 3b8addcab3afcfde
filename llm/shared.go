package llm

import (
	"sync"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu"
)

// sharedCPU serves the models that name no device, so that together they keep to
// one set of workers and one memory budget.
var sharedCPU sharedDevice

// A sharedDevice is open while anyone holds it.
type sharedDevice struct {
	mu      sync.Mutex
	device  backend.Device
	holders int
}

func (s *sharedDevice) hold() (d backend.Device, release func() error, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.holders == 0 {
		if s.device, err = cpu.Open(nil); err != nil {
			return nil, nil, err
		}
	}
	s.holders++
	return s.device, s.release, nil
}

func (s *sharedDevice) release() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.holders--; s.holders > 0 {
		return nil
	}
	return s.device.Close()
}
