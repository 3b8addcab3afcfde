package llm

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm/internal/kv"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/families"
	"github.com/heddle/heddle/llm/internal/place"
)

// A Plan is what a model reserves when it is opened. It takes no more later.
type Plan struct {
	Context, Parallel, Cache, Batch int      // the [Options], with their defaults filled in
	Memory                          []Memory // for each device that has a part, from the first layer to the last
}

// Memory is a model's part of one device, in bytes.
type Memory struct {
	Device, Description     string // as in [backend.Info]
	Pool                    string // likewise
	Layers                  int    // that it holds, alone or in part
	Weights, Cache, Scratch int64  // Cache includes the states of recurrent layers
	Free                    int64  // what the device had left when the plan was made, less the other parts in its pool
}

// Total returns the bytes that the model needs of the device.
func (m Memory) Total() int64 { return m.Weights + m.Cache + m.Scratch }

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
	p, err := o.place(file)
	if err != nil {
		return Plan{}, err
	}
	p.closeFiles()
	return p.plan, p.release()
}

// A placed model is ready to load.
type placed struct {
	*place.Placement
	model     *model.Model
	attached  attachment
	draftFile draftFile
	plan      Plan
	release   func() error // lets go of the CPU, if the model opened one
}

// closeFiles closes those that were opened beside the model's own.
func (p *placed) closeFiles() {
	p.attached.closeFile()
	p.draftFile.close()
}

func (o *Options) place(file *gguf.File) (p placed, err error) {
	if err := o.CacheType.check(); err != nil {
		return p, err
	}
	if p.model, err = families.Open(file); err != nil {
		return p, err
	}
	p.model.QuantizedCache = o.CacheType == CacheQ8_0
	if p.attached, err = o.attach(file, p.model); err != nil {
		return p, err
	}
	if p.draftFile, err = o.attachDrafter(file, p.model); err != nil {
		p.closeFiles()
		return p, err
	}
	if err = o.fit(&p); errors.Is(err, place.ErrDrafter) && o.DraftModel == "" {
		o.dropMTP(p.model, err)
		err = o.fit(&p)
	}
	// A projector that nobody asked for does not keep a model from opening.
	if reason := cmp.Or(err, p.plan.Err()); reason != nil && p.model.Images != nil && o.Projector == "" && o.ImageTokens == 0 {
		if err == nil {
			p.release()
		}
		p.model.Images = nil
		if err = o.fit(&p); err == nil { // or else the projector was not at fault
			p.attached, _ = o.detach(p.attached, p.model, reason)
		}
	}
	if err != nil {
		p.closeFiles()
	}
	return p, err
}

func (o *Options) fit(p *placed) (err error) {
	p.Placement, err = place.Fit(p.model, o.forPlacing(&p.release))
	if err != nil {
		return errors.Join(err, p.release())
	}
	c := p.Config
	p.plan = Plan{Context: c.Context, Parallel: c.Parallel, Cache: c.Pages * kv.PageSize, Batch: c.Batch}
	for _, m := range p.Memory {
		p.plan.Memory = append(p.plan.Memory, Memory{m.Device, m.Description, m.Pool, m.Layers, m.Weights, m.Cache, m.Scratch, m.Free})
	}
	return nil
}

// forPlacing sets release to what lets go of the CPU, should placing open one.
func (o *Options) forPlacing(release *func() error) place.Options {
	*release = func() error { return nil }
	return place.Options{
		Devices: o.Devices, Split: place.Split(o.Split), Logger: o.logger(),
		Context: o.Context, Parallel: o.Parallel, Queue: o.Queue, Cache: o.Cache, Batch: o.Batch, AllLogits: o.AllLogits,
		NoSpeculation: o.NoSpeculation, NeedsDrafts: o.DraftModel != "", Dedicated: o.Dedicated, Allowance: o.allowance,
		OpenCPU: func() (backend.Device, error) {
			device, held, err := holdCPU(o.Threads)
			if err == nil {
				*release = held
			}
			return device, err
		},
	}
}
