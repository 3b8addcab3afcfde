package llm

import (
	"strings"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm/internal/arch"
	"github.com/heddle/heddle/llm/internal/engine"
	"github.com/heddle/heddle/llm/internal/kv"
	"github.com/heddle/heddle/llm/internal/network"
)

// A Plan is what a model reserves when it is opened. It takes no more later.
type Plan struct {
	Context, Parallel, Cache, Batch int      // the [Options], with their defaults filled in
	Memory                          []Memory // for each device
}

// Memory is a model's part of one device, in bytes.
type Memory struct {
	Device                  string
	Weights, Cache, Scratch int64
	Free                    int64 // what the device had left when the plan was made
}

// Total returns the bytes that the model needs of the device.
func (m Memory) Total() int64 { return m.Weights + m.Cache + m.Scratch }

// PlanFor says what [Load] would reserve now, without reading any weight. If the
// model cannot fit, it is the smallest plan that the options allow, and needs
// more than is free.
func PlanFor(file *gguf.File, options *Options) (Plan, error) {
	o := orZero(options)
	device, release, err := o.device()
	if err != nil {
		return Plan{}, err
	}
	defer release()
	d, err := newDesign(file, device, &o)
	if err != nil {
		return Plan{}, err
	}
	return d.plan, nil
}

// headroom is left free by the defaults: for the Go heap beside a model on the
// CPU, and for the driver's own needs on a GPU.
const headroom = 128 << 20

// A design is a model that is ready to load.
type design struct {
	model   *arch.Model
	config  engine.Config
	network *network.Network
	plan    Plan
}

func newDesign(file *gguf.File, device backend.Device, o *Options) (d design, err error) {
	if d.model, err = arch.Read(file); err != nil {
		return d, err
	}
	info := device.Info()
	if d.config, err = o.config(d.model, strings.HasPrefix(info.Name, "cpu")); err != nil {
		return d, err
	}
	for wished := d.config; ; {
		if d.network, err = network.New(d.model, d.config, device); err != nil {
			return d, err
		}
		needs, err := d.network.Plan()
		if err != nil {
			return d, err
		}
		c, memory := d.config, Memory{info.Name, needs.Weights, needs.State, needs.Scratch, info.FreeMemory}
		d.plan = Plan{c.Context, c.Parallel, c.Pages * kv.PageSize, c.Batch, []Memory{memory}}
		if memory.Total()+headroom > memory.Free && o.shrink(&d.config) {
			continue
		}
		if c != wished && memory.Total() <= memory.Free {
			o.logger().Warn("defaults reduced to fit the memory", "device", info.Name, "context", c.Context, "cache", d.plan.Cache, "batch", c.Batch)
		}
		if c.Context > d.model.Context {
			o.logger().Warn("the context is longer than the model was trained for", "context", c.Context, "trained", d.model.Context)
		}
		return d, nil
	}
}
