package auto

import (
	"errors"

	"github.com/heddle/heddle/backend"
)

// A Backend is what [List] found of one kind of device.
type Backend struct {
	Name    string
	Devices []Description
	Err     error // why the backend, or one of its devices, is unavailable
}

// A Description is a device as [List] found it.
type Description struct {
	backend.Info
	Telemetry *backend.Telemetry // nil where the sensors cannot be read
}

func describe(device backend.Device) Description {
	d := Description{Info: device.Info()}
	if monitor, ok := device.(backend.Monitor); ok {
		if t, err := monitor.Telemetry(); err == nil {
			d.Telemetry = &t
		}
	}
	return d
}

// List describes every backend, in the order that "auto" prefers them. It opens
// each device for a moment.
func List() []Backend {
	backends := make([]Backend, len(kinds))
	for i, k := range kinds {
		count, err := k.count()
		b := Backend{Name: k.name, Err: err}
		for index := range count {
			device, err := k.open(unit{index: index}, Options{})
			if err == nil {
				b.Devices = append(b.Devices, describe(device))
				err = device.Close()
			}
			b.Err = errors.Join(b.Err, err)
		}
		backends[i] = b
	}
	return backends
}
