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
	if err := loadTable(n, name); err != nil {
		return nil, err
	}
	if code := n.Init.call(); code != 0 {
		return nil, n.failed(&n.Init, code)
	}
	return n, nil
}

func (n *NVML) failed(f *function, code Code) error {
	return &Error{f.name, code, n.ErrorString.text(uintptr(code))}
}

// Read returns the sensors of the card or the MIG instance with a UUID.
func (n *NVML) Read(uuid string) (backend.Telemetry, error) {
	var card uintptr
	name := []byte(uuid + "\x00")
	if code := n.Find.call(uintptr(unsafe.Pointer(&name[0])), uintptr(unsafe.Pointer(&card))); code != 0 {
		return backend.Telemetry{}, n.failed(&n.Find, code)
	}
	var (
		memory      struct{ total, free, used uint64 }
		percent     struct{ kernels, memory uint32 }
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
		Utilization: hasPercent * float64(percent.kernels) / 100,
		Watts:       hasPower * float64(milliwatts) / 1000,
		Joules:      hasEnergy * float64(millijoules) / 1000,
	}, nil
}
