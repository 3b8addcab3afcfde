package auto

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/backend/internal/absent"
)

// Options configures the device that is opened.
type Options struct {
	// Threads is the CPU's number of workers, or 0 for its default.
	Threads int

	// Logger, if set, is warned when "auto" passes over a GPU, and told when kernels
	// are compiled. Its choice, and the backends that a machine lacks, are at level Debug.
	Logger *slog.Logger

	// Managed has a GPU offer [backend.Managed] memory.
	Managed bool
}

// A kind is a backend, whose devices are numbered from 0.
type kind struct {
	name  string
	count func() (int, error)
	open  func(which unit, o Options) (backend.Device, error)
}

// kinds is in order of preference.
var kinds = []kind{cudaKind, hipKind, metalKind, {"cpu", func() (int, error) { return 1, nil }, openCPU}}

func openCPU(which unit, o Options) (backend.Device, error) {
	if which != (unit{}) {
		return nil, errors.New("all cores are one device, named cpu")
	}
	return cpu.Open(&cpu.Options{Threads: o.Threads})
}

// Open opens the device with the given name; options may be nil.
//
// The name "auto", or an empty one, is the first GPU that opens, or else the CPU.
// Any other, such as "cpu", "cuda" or "hip:1", gives that device or an error that
// says why it cannot be had. An NVIDIA card is also named by its UUID, "GPU-…" or
// "MIG-…", and "cuda:0/2of7" is the second of seven equal shares of one.
func Open(name string, options *Options) (backend.Device, error) {
	o := *cmp.Or(options, &Options{})
	if isAuto(name) {
		return openBest(o, func(backend.Device) error { return nil })
	}
	backendName, which, ok := parse(name)
	for _, k := range kinds {
		if ok && strings.EqualFold(k.name, backendName) {
			return k.open(which, o)
		}
	}
	return nil, fmt.Errorf("unknown device %q: the names are auto, cpu, cuda, cuda:N, hip, hip:N, metal, GPU-UUID and MIG-UUID, and a card's may end in a share such as /2of7", name)
}

func isAuto(name string) bool { return name == "" || strings.EqualFold(name, "auto") }

// openBest returns the first device that opens, and is not to blame for a failure of load.
func openBest(o Options, load func(backend.Device) error) (backend.Device, error) {
	logger := cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	var last error
	for _, k := range kinds {
		count, err := k.count()
		if absent.Is(err) {
			logger.Debug("a backend is absent", "backend", k.name, "reason", err)
		} else if err != nil {
			logger.Warn("a backend is passed over", "backend", k.name, "reason", err)
		}
		for index := range count {
			device, err := k.open(unit{index: index}, o)
			if err == nil {
				info := device.Info()
				logger.Debug("chose a device", "device", info.Name, "description", info.Description)
				if err = load(device); err == nil {
					return device, nil
				}
				device.Close()
				if !strings.Contains(err.Error(), info.Name) {
					return nil, err
				}
			}
			if last = err; k.name != "cpu" {
				logger.Warn("a GPU is passed over", "reason", err)
			}
		}
	}
	return nil, last
}
