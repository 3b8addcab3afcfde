package graph

import (
	"errors"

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
			for _, m := range plan {
				if needed, free := m.Weights+m.State+m.Scratch, d.Info().FreeMemory; m.Device == d && needed > free {
					return &backend.MemoryError{Device: d.Info().Name, Needed: needed, Free: free}
				}
			}
			return err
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
