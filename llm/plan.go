package llm

import (
	"fmt"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/gguf"
)

// A Plan is what a model reserves when it is opened. It takes no more later.
type Plan struct {
	Context, Parallel, Cache, Batch int      // the [Options], with their defaults filled in
	Memory                          []Memory // for each device that has a part, from the first layer to the last
}

// Memory is a model's part of one device, in bytes.
type Memory struct {
	Device                  string
	Layers                  int   // that it holds, alone or in part
	Weights, Cache, Scratch int64 // Cache includes the states of recurrent layers
	Free                    int64 // what the device had left when the plan was made
}

// Total returns the bytes that the model needs of the device.
func (m Memory) Total() int64 { return m.Weights + m.Cache + m.Scratch }

// headroom is left free by the defaults: for the Go heap beside a model on the
// CPU, and for the driver's own needs on a GPU.
const headroom = 128 << 20

func (m Memory) spare() int64 { return m.Free - headroom - m.Total() }

// Err returns nil if the plan fits, and otherwise wraps a [*backend.MemoryError].
func (p Plan) Err() error {
	for _, m := range p.Memory {
		if missing := m.Total() - m.Free; missing > 0 {
			return fmt.Errorf("%w, so %d are missing", &backend.MemoryError{Device: m.Device, Needed: m.Total(), Free: m.Free}, missing)
		}
	}
	return nil
}

// PlanFor says what [Load] would reserve now, without reading any weight. If the
// model cannot fit, it is the smallest plan that the options allow: see [Plan.Err].
func PlanFor(file *gguf.File, options *Options) (Plan, error) {
	o := orZero(options)
	release, err := o.holdDevices()
	if err != nil {
		return Plan{}, err
	}
	defer release()
	d, err := newDesign(file, &o)
	return d.plan, err
}
