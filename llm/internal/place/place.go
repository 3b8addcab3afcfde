// Package place decides where a model runs and how much it reserves: it divides the
// layers among the devices, fills in the default sizes, and fits both to the free memory.
package place

import (
	"cmp"
	"log/slog"
	"slices"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/llm/internal/draft"
	"github.com/heddle/heddle/llm/internal/engine"
	"github.com/heddle/heddle/llm/internal/kv"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/network"
)

// Options are what the user asked for. Package llm describes them.
type Options struct {
	Devices []backend.Device
	Split   Split
	OpenCPU func() (backend.Device, error) // is called at most once, if a CPU is needed and none is listed

	Context, Parallel, Queue, Cache, Batch int
	AllLogits, NoSpeculation, Dedicated    bool
	NeedsDrafts                            bool // a draft model was named, so speculation is not given up to save memory

	// Allowance, unless it is nil, replaces the model's share of what is free.
	Allowance Allowance

	Logger *slog.Logger
}

// A Placement is a model that is sized, placed and ready to load.
type Placement struct {
	Config  engine.Config
	Network *network.Network
	Memory  []Memory // for each device that has a part, from the first layer to the last

	Drafter   Drafter
	Costs     draft.Costs
	Projector backend.Device // is where the projector goes, if the model has one
}

// Memory is a model's part of one device, as in package llm.
type Memory struct {
	Device, Description     string
	Pool                    string
	Layers                  int
	Weights, Cache, Scratch int64
	Free                    int64

	headroom   int64
	ownsMemory bool
}

func (m Memory) total() int64 { return m.Weights + m.Cache + m.Scratch }

// headroom returns what the defaults leave free. In host memory that is for the Go heap. A card
// may also drive a desktop, whose programs need far more than the driver does.
func headroom(info backend.Info) int64 {
	const least, forDesktop = 128 << 20, 1 << 30
	if !ownsMemory(info) {
		return least
	}
	return min(max(least, max(info.Memory, info.FreeMemory)/4), forDesktop)
}

func (m Memory) spare() int64 { return m.Free - m.headroom - m.total() }

// If the CPU may be used, layers move to it before the context shrinks below this.
const contextWorthSpilling = 4096

// A fitter searches for a placement.
type fitter struct {
	Placement
	Options
	model    *model.Model
	defaults defaults
	wanted   engine.Config // the defaults, before any shrank
	infos    map[backend.Device]backend.Info
	usage    map[backend.Device]Memory

	stages     network.Layout // any of which may be empty
	onCPUFirst bool           // the first stage is the CPU's, for the layers that the others do not take
	fixed      bool           // the user has said where the layers go
}

// Fit places a model, and reads no weight. If it cannot fit, the result is the
// smallest that the options allow, and some device has less free than it needs.
func Fit(m *model.Model, o Options) (_ *Placement, err error) {
	f := &fitter{Options: o, model: m, infos: map[backend.Device]backend.Info{}}
	if err := f.divide(); err != nil {
		return nil, err
	}
	canSpill, least := f.onCPUFirst && !f.fixed, leastContext
	if canSpill {
		least = contextWorthSpilling
	}
	fits, err := f.fitStreaming(least, false)
	if err == nil && !fits && canSpill {
		_, err = f.fitStreaming(leastContext, true)
	}
	if err != nil || slices.ContainsFunc(f.Memory, func(m Memory) bool { return m.total() > m.Free }) {
		return &f.Placement, err
	}

	c := f.Config
	f.Costs = f.costs()
	if spilt := f.stages[0].Layers; canSpill && spilt > 0 {
		o.Logger.Warn("the model is too large for the GPU, so some layers run on the CPU", "cpu", spilt, "gpu", m.Layers-spilt)
	} else if spilt := f.spiltExperts(); spilt > 0 && !o.Split.CPUExperts {
		o.Logger.Warn("the model is too large for the GPU, so some layers' experts stay in host memory", "cpu", spilt, "gpu", m.Layers-spilt)
	}
	if f.wanted.Verified, f.wanted.Scored, f.wanted.MTP = c.Verified, c.Scored, c.MTP; c != f.wanted { // those are no option's defaults
		o.Logger.Warn("defaults reduced to fit the memory", "context", c.Context, "parallel", c.Parallel, "cache", c.Pages*kv.PageSize, "batch", c.Batch)
	}
	if c.Context > m.Context {
		o.Logger.Warn("the context is longer than the model was trained for", "context", c.Context, "trained", m.Context)
	}
	if o.Allowance == nil {
		o.Allowance = o.allowance(&f.Placement)
	}
	return &f.Placement, f.grow(o.Allowance)
}

// fit starts from the default sizes, and moves layers and then shrinks sizes until
// every device has its headroom. It reports false if it cannot.
func (f *fitter) fit(leastContext int, spill bool) (_ bool, err error) {
	d, layout := onGPU, f.layout()
	if slices.ContainsFunc(layout, func(s network.Stage) bool { return s.Streams }) {
		d = onCPUStreaming
	} else if spill || f.usesHost() {
		d = onCPU
	} else if len(layout) > 1 {
		d = onGPUPipeline
	}
	f.defaults = d
	if f.wanted, err = f.config(f.model, d); err != nil {
		return false, err
	}
	f.Config = f.wanted
	// A layer's size is an estimate, so moves could go back and forth for ever. Experts move only one way.
	const movesPerStage = 4
	for moves := 0; ; moves++ {
		switch spilt, err := f.spiltExperts(), f.plan(); {
		case err != nil:
			return false, err
		case !slices.ContainsFunc(f.Memory, func(m Memory) bool { return m.spare() < 0 }):
			return true, nil
		case moves < movesPerStage*len(f.stages) && f.rebalance(spill):
			if f.spiltExperts() > spilt {
				moves--
			}
		case f.shrink(&f.Config, leastContext):
			moves = -1
		default:
			return false, nil
		}
	}
}

// plan builds the network as it is now sized and placed, and plans its memory.
func (f *fitter) plan() (err error) {
	f.Config.MTP = f.model.Drafter != nil && f.model.Drafter.MTP && f.Config.Verified > 0
	if f.Network, err = network.New(f.model, f.Config, f.layout()); err != nil {
		return err
	}
	needs, err := f.Network.Plan()
	if err == nil {
		err = cmp.Or(f.planProjector(needs), f.planDrafter(needs))
	}
	if err != nil {
		return err
	}
	f.usage, f.Memory = map[backend.Device]Memory{}, nil
	for _, stage := range f.stages {
		for _, device := range stage.Devices {
			need, info := needs[device], f.infos[device]
			pool := cmp.Or(info.PoolFree, info.FreeMemory)
			for other, need := range needs {
				if other != device && f.samePool(other, device) {
					pool -= need.Weights + need.State + need.Scratch
				}
			}
			free := min(info.FreeMemory, max(pool, 0))
			f.usage[device] = Memory{info.Name, info.Description, info.Pool, stage.Layers, need.Weights, need.State, need.Scratch, free, headroom(info), ownsMemory(info)}
			if stage.Layers > 0 || need.Weights > 0 {
				f.Memory = append(f.Memory, f.usage[device])
			}
		}
	}
	return nil
}
