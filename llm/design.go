package llm

import (
	"slices"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm/internal/engine"
	"github.com/heddle/heddle/llm/internal/kv"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/families"
	"github.com/heddle/heddle/llm/internal/network"
)

// A design is a model that is sized, placed and ready to load.
type design struct {
	model *model.Model
	arrangement
	wished, config engine.Config

	network *network.Network
	plan    Plan
}

// Rather than let the context fall below this, layers go to the CPU if they may.
const contextWorthSpilling = 4096

func newDesign(file *gguf.File, o *Options) (d design, err error) {
	if d.model, err = families.Open(file); err != nil {
		return d, err
	}
	if d.arrangement, err = o.Split.arrange(o.Devices, d.model.Layers); err != nil {
		return d, err
	}
	canSpill, least := d.reserve && !d.fixed, leastContext
	if canSpill {
		least = contextWorthSpilling
	}
	fits, err := d.fit(o, least, false)
	if err == nil && !fits && canSpill {
		_, err = d.fit(o, leastContext, true)
	}
	if err != nil || d.plan.Err() != nil {
		return d, err
	}

	log, c := o.logger(), d.config
	if spilt := d.stages[0].Layers; canSpill && spilt > 0 {
		log.Warn("the model is too large for the GPU, so some layers run on the CPU", "cpu", spilt, "gpu", d.model.Layers-spilt)
	}
	if c != d.wished {
		log.Warn("defaults reduced to fit the memory", "context", c.Context, "parallel", c.Parallel, "cache", d.plan.Cache, "batch", c.Batch)
	}
	if c.Context > d.model.Context {
		log.Warn("the context is longer than the model was trained for", "context", c.Context, "trained", d.model.Context)
	}
	return d, nil
}

// fit starts from the default sizes, and moves layers and then shrinks sizes until
// every device has its headroom. It reports false if that is not to be had.
func (d *design) fit(o *Options, leastContext int, spill bool) (bool, error) {
	t, layout := onGPU, d.layout()
	isHost := func(device backend.Device) bool { return device.Info().Host }
	usesHost := func(s network.Stage) bool {
		return slices.ContainsFunc(s.Devices, isHost) || s.Experts != nil && d.model.Experts > 0
	}
	if spill || slices.ContainsFunc(layout, usesHost) {
		t = onCPU
	} else if len(layout) > 1 {
		t = onGPUPipeline
	}
	var err error
	if d.wished, err = o.config(d.model, t); err != nil {
		return false, err
	}
	d.config = d.wished
	infos := map[backend.Device]backend.Info{}
	for _, device := range o.Devices {
		infos[device] = device.Info()
	}
	// A layer's size is an estimate, so moves could go back and forth for ever.
	const movesPerStage = 4
	for moves := 0; ; moves++ {
		memory, err := d.draw(infos)
		switch {
		case err != nil:
			return false, err
		case !slices.ContainsFunc(d.plan.Memory, func(m Memory) bool { return m.spare() < 0 }):
			return true, nil
		case moves < movesPerStage*len(d.stages) && d.relieve(memory, spill):
		case o.shrink(&d.config, leastContext):
			moves = -1
		default:
			return false, nil
		}
	}
}

// draw builds the network as it is now sized and placed, and plans its memory.
func (d *design) draw(infos map[backend.Device]backend.Info) (memory map[backend.Device]Memory, err error) {
	c, layout := d.config, d.layout()
	if d.network, err = network.New(d.model, c, layout); err != nil {
		return nil, err
	}
	needs, err := d.network.Plan()
	if err != nil {
		return nil, err
	}
	memory = map[backend.Device]Memory{}
	d.plan = Plan{Context: c.Context, Parallel: c.Parallel, Cache: c.Pages * kv.PageSize, Batch: c.Batch}
	for _, stage := range d.stages {
		for _, device := range stage.Devices {
			need, info := needs[device], infos[device]
			if memory[device] = (Memory{info.Name, stage.Layers, need.Weights, need.State, need.Scratch, info.FreeMemory}); stage.Layers > 0 || need.Weights > 0 {
				d.plan.Memory = append(d.plan.Memory, memory[device])
			}
		}
	}
	return memory, nil
}
