//go:build (darwin || linux) && (amd64 || arm64)

package mtl

import (
	"errors"
	"fmt"
	"time"
	"unsafe"

	"github.com/heddle/heddle/backend/metal/internal/objc"
)

// A Region is a buffer from an offset on.
type Region struct {
	Buffer objc.ID
	Offset int64
}

// Commands is a command buffer with one encoder, which belongs to a pool until Commit.
type Commands struct{ buffer, encoder objc.ID }

// Compute begins commands whose dispatches run one after another.
func (g *GPU) Compute(p *objc.Pool) (Commands, error) { return g.begin(p, computeEncoder) }

func (g *GPU) begin(p *objc.Pool, encoder *objc.Selector) (c Commands, err error) {
	if c.buffer = objc.ID(p.Send(g.queue, commandBuffer)); c.buffer != 0 {
		c.encoder = objc.ID(p.Send(c.buffer, encoder))
	}
	if c.encoder == 0 {
		err = errors.New("cannot begin a command buffer")
	}
	return c, err
}

// Dispatch adds a kernel, with params, which must be on the heap, as buffer 0.
func (c Commands) Dispatch(p *objc.Pool, pipeline objc.ID, params []byte, operands []Region, groups [3]int, threads int) {
	p.Send(c.encoder, setPipeline, uintptr(pipeline))
	p.Send(c.encoder, setBytes, uintptr(unsafe.Pointer(&params[0])), uintptr(len(params)), 0)
	for i, r := range operands {
		p.Send(c.encoder, setBuffer, uintptr(r.Buffer), uintptr(r.Offset), uintptr(1+i))
	}
	p.SendSizes(c.encoder, dispatch, objc.Size{uintptr(groups[0]), uintptr(groups[1]), uintptr(groups[2])}, objc.Size{uintptr(threads), 1, 1})
}

// Commit starts the commands. The caller must Finish the result.
func (c Commands) Commit(p *objc.Pool) Run {
	p.Send(c.encoder, endEncoding)
	p.Send(c.buffer, commit)
	return Run(p.Retain(c.buffer))
}

// A Run is a command buffer that has been committed.
type Run objc.ID

// Finish waits for the run, releases it and returns its failure. If elapsed is not
// nil, it receives the GPU's time.
func (r Run) Finish(p *objc.Pool, elapsed *time.Duration) error {
	buffer := objc.ID(r)
	defer p.Release(buffer)
	p.Send(buffer, wait)
	if p.Send(buffer, status) != CommandBufferStatusCompleted {
		return fmt.Errorf("a command buffer failed: %w", p.Error(objc.ID(p.Send(buffer, failure))))
	}
	if elapsed != nil {
		*elapsed = time.Duration((p.Float(buffer, endTime) - p.Float(buffer, startTime)) * float64(time.Second))
	}
	return nil
}

// CopyUnit divides the offsets and the size of every copy, as macOS requires.
const CopyUnit = 4

// Copy copies between buffers, and waits.
func (g *GPU) Copy(p *objc.Pool, to, from Region, size int64) error {
	c, err := g.begin(p, blitEncoder)
	if err != nil {
		return err
	}
	p.Send(c.encoder, copyBuffer, uintptr(from.Buffer), uintptr(from.Offset), uintptr(to.Buffer), uintptr(to.Offset), uintptr(size))
	return c.Commit(p).Finish(p, nil)
}
