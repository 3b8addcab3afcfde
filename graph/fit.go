package graph

import (
	"cmp"
	"errors"
	"slices"

	"github.com/heddle/heddle/backend"
)

// fitSteps is the number of halvings in the search for a device's share.
const fitSteps = 10

// Fit returns the pipeline that gives each device in turn as much of the graph as
// its free memory holds, with one runner. devices[0] is the main device. If the
// last cannot hold the rest, the error is a [*backend.MemoryError].
func (g *Graph) Fit(devices []backend.Device, outputs ...Value) (Split, error) {
	if len(devices) == 0 {
		return Split{}, errors.New("there are no devices to fit")
	}
	if err := checkDevices(devices); err != nil {
		return Split{}, err
	}
	split := Split{Peers: devices[1:], Shares: make([]float64, len(devices)), Stages: len(devices)}
	rest := 1.0
	for i, d := range devices {
		// try gives the device a share, and the last device what is left.
		try := func(share float64) error {
			split.Shares[len(devices)-1] = rest - share
			split.Shares[i] = share
			plan, err := g.Plan(devices[0], &Options{Split: split}, outputs...)
			return cmp.Or(err, checkRoom(plan, d, devices[:i]))
		}
		err := try(rest)
		if _, full := errors.AsType[*backend.MemoryError](err); !full || i == len(devices)-1 {
			return split, err
		}
		fits, fails := 0.0, rest
		for range fitSteps {
			if middle := (fits + fails) / 2; try(middle) == nil {
				fits = middle
			} else {
				fails = middle
			}
		}
		split.Shares[i], rest = fits, rest-fits
	}
	return split, nil
}

// checkRoom returns an error unless a device holds its part of a plan, after the earlier
// devices that draw on the same memory have taken theirs.
func checkRoom(plan []Memory, device backend.Device, earlier []backend.Device) error {
	info := device.Info()
	needed, pool := int64(0), cmp.Or(info.PoolFree, info.FreeMemory)
	for _, m := range plan {
		switch bytes := m.Weights + m.State + m.Scratch; {
		case m.Device == device:
			needed = bytes
		case info.Pool != "" && slices.Contains(earlier, m.Device) && m.Device.Info().Pool == info.Pool:
			pool -= bytes
		}
	}
	if free := max(min(info.FreeMemory, pool), 0); needed > free {
		return &backend.MemoryError{Device: info.Name, Needed: needed, Free: free}
	}
	return nil
}
