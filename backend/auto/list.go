package auto

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/heddle/heddle/backend"
)

// OpenList opens each device of a list such as "cuda:0,cuda:1,cpu", or none of
// them. A name that comes twice is opened twice, and the CPU's workers are then
// divided, with at least one for each.
func OpenList(list string, options *Options) (devices []backend.Device, err error) {
	o, names, cpus := *cmp.Or(options, &Options{}), strings.Split(list, ","), 0
	for i := range names {
		if names[i] = strings.TrimSpace(names[i]); len(names) > 1 && isAuto(names[i]) {
			return nil, fmt.Errorf("the list %q must name each of its devices", list)
		}
		if isCPU(names[i]) {
			cpus++
		}
	}
	threads := o.Threads
	if cpus > 1 {
		whole, err := Open("cpu", &o)
		if err != nil {
			return nil, err
		}
		threads = whole.Info().Processors
		whole.Close()
	}
	for _, name := range names {
		if o.Threads = threads; isCPU(name) && threads > 0 {
			o.Threads = (threads + cpus - 1) / cpus
			threads, cpus = max(threads-o.Threads, 1), cpus-1
		}
		device, err := Open(name, &o)
		if err != nil {
			closeAll(devices)
			return nil, err
		}
		devices = append(devices, device)
	}
	return devices, nil
}

// Load is [OpenList] followed by a call to load, which puts a model on the devices. If
// the list is "auto" and load returns an error that names the device, as a device's own
// errors do, Load logs it and goes on with the next device. On an error none stays open.
func Load(list string, options *Options, load func([]backend.Device) error) ([]backend.Device, error) {
	if isAuto(strings.TrimSpace(list)) {
		device, err := openBest(*cmp.Or(options, &Options{}), func(d backend.Device) error { return load([]backend.Device{d}) })
		if err != nil {
			return nil, err
		}
		return []backend.Device{device}, nil
	}
	devices, err := OpenList(list, options)
	if err == nil {
		err = load(devices)
	}
	if err != nil {
		closeAll(devices)
		return nil, err
	}
	return devices, nil
}

func closeAll(devices []backend.Device) {
	for _, d := range devices {
		d.Close()
	}
}

func isCPU(name string) bool {
	return strings.EqualFold(name, "cpu") || strings.EqualFold(name, "cpu:0")
}
