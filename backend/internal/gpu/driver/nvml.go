package driver

import (
	"fmt"
	"math"
	"unsafe"

	"github.com/heddle/heddle/backend"
)

// NVML is NVIDIA's management library, which comes with the driver. Any thread may use it.
type NVML struct {
	Init        function `cuda:"nvmlInit_v2"`
	ErrorString function `cuda:"nvmlErrorString"`
	Find        function `cuda:"nvmlDeviceGetHandleByUUID"`
	Memory      function `cuda:"nvmlDeviceGetMemoryInfo"`
	Utilization function `cuda:"nvmlDeviceGetUtilizationRates"`
	Power       function `cuda:"nvmlDeviceGetPowerUsage"`
	Energy      function `cuda:"nvmlDeviceGetTotalEnergyConsumption"`
}

// LoadNVML loads and initializes the library, for good.
func LoadNVML(name string) (*NVML, error) {
	n := new(NVML)
	if err := loadTable("cuda", n, name); err != nil {
		return nil, err
	}
	if err := n.Init.check(&n.ErrorString); err != nil {
		return nil, err
	}
	return n, nil
}

// The library's results, with its names for their fields.
type (
	nvmlMemory      struct{ total, free, used uint64 } // what the driver reserves counts as used
	nvmlUtilization struct{ gpu, memory uint32 }       // in percent
)

// Read returns the sensors of the card or the MIG instance with a UUID.
func (n *NVML) Read(uuid string) (backend.Telemetry, error) {
	var card uintptr
	name := []byte(uuid + "\x00")
	if err := n.Find.check(&n.ErrorString, uintptr(unsafe.Pointer(&name[0])), uintptr(unsafe.Pointer(&card))); err != nil {
		return backend.Telemetry{}, err
	}
	var (
		memory      nvmlMemory
		percent     nvmlUtilization
		milliwatts  uint32
		millijoules uint64
		answered    bool
	)
	// known returns 1 if the library has filled in the result, and otherwise NaN.
	known := func(f *function, result unsafe.Pointer) float64 {
		if f.call(card, uintptr(result)) != 0 {
			return math.NaN()
		}
		answered = true
		return 1
	}
	hasMemory, hasPercent := known(&n.Memory, unsafe.Pointer(&memory)), known(&n.Utilization, unsafe.Pointer(&percent))
	hasPower, hasEnergy := known(&n.Power, unsafe.Pointer(&milliwatts)), known(&n.Energy, unsafe.Pointer(&millijoules))
	if !answered {
		return backend.Telemetry{}, fmt.Errorf("NVML reports nothing of %s", uuid)
	}
	return backend.Telemetry{
		UsedMemory:  hasMemory * float64(memory.used),
		Utilization: hasPercent * float64(percent.gpu) / 100,
		Watts:       hasPower * float64(milliwatts) / 1000,
		Joules:      hasEnergy * float64(millijoules) / 1000,
	}, nil
}
