package network

import (
	"cmp"
	"context"
	"slices"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/engine"
	"github.com/heddle/heddle/llm/internal/step"
)

// pickerRows returns how many rows a decode step's pickers take at a time. Each costs
// memory for a few rows of logits, so the largest steps take several runs.
func pickerRows(c engine.Config) int {
	const least, enough, runs = 8, 32, 4
	if c.Scored > c.Parallel+c.Verified+1 { // for scoring whole texts
		return 2 * enough
	}
	return max(least, min(c.Parallel, enough), c.Parallel/runs)
}

// addPickers gives each microbatch of a decoder its two pickers. Streams come first in a
// batch, so a pipeline's later microbatches need few rows.
func (p *program) addPickers(rows int) {
	for i := 0; i < len(p.microbatches) && p.sampled != none; i++ {
		p.microbatches[i].pickers = []*picker{newPicker(p.Logits, rows, false), newPicker(p.Logits, rows, true)}
		rows = min(rows, 4)
	}
}

// pickers calls do with each picker of some microbatches, and returns the first failure.
func pickers(microbatches []microbatch, do func(*microbatch, *picker) error) (err error) {
	for i := range microbatches {
		for _, p := range microbatches[i].pickers {
			err = cmp.Or(err, do(&microbatches[i], p))
		}
	}
	return err
}

// planPickers adds the memory of a program's pickers to a plan.
func (n *Network) planPickers(p *program, total map[backend.Device]graph.Memory) error {
	return pickers(p.microbatches, func(_ *microbatch, p *picker) error {
		plan, err := p.graph.Plan(n.layout.output(), nil, p.outputs()...)
		for _, m := range plan {
			sum := total[m.Device]
			sum.Device, sum.Scratch = m.Device, sum.Scratch+m.Scratch
			total[m.Device] = sum
		}
		return err
	})
}

// Pick queues the picks behind the step, and waits for both.
func (n *Network) Pick(ctx context.Context, picks []step.Pick) error {
	if len(picks) == 0 {
		return n.Wait()
	}
	_ = pickers(n.microbatches, func(_ *microbatch, p *picker) error { p.next = 0; return nil })
	for first, more := true, true; more; first = false {
		err := pickers(n.microbatches, func(m *microbatch, p *picker) error { return p.start(ctx, m, picks, &n.staging) })
		if more = false; first {
			err = cmp.Or(n.Wait(), err)
		}
		err = cmp.Or(err, pickers(n.microbatches, func(_ *microbatch, p *picker) error {
			more = more || p.next < len(picks)
			return n.collect(p)
		}))
		if err != nil {
			return err
		}
	}
	return nil
}

// collect waits for a picker's run, if it has one, and hands out the results.
func (n *Network) collect(p *picker) error {
	if len(p.taken) == 0 {
		return nil
	}
	s := &n.staging
	if err := p.wait(s); err != nil {
		return err
	}
	for i, pick := range p.taken {
		if n.sampled[pick.Row] == step.NotFinite {
			continue
		}
		if n.sampled[pick.Row] = s.sampled[i]; s.sampled[i] < 0 {
			n.sampled[pick.Row] = step.Impossible
		} else if p.scores() {
			k, top := p.top.Size(1), pick.LogProbs[1:]
			pick.LogProbs[0] = step.LogProb{Token: s.sampled[i], Value: s.chosen[i]}
			for j := range min(len(top), k) {
				top[j] = step.LogProb{Token: s.top[i*k+j], Value: s.topLogProbs[i*k+j]}
			}
			if len(top) > k {
				if err := n.extend(top, pick.Row); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// extend completes a list of more alternatives than a picker finds. Whoever asks for so
// much of a row has it fetched, as for [Network.Logits].
func (n *Network) extend(top []step.LogProb, row int) error {
	logits, err := n.Logits(row)
	if err != nil {
		return err
	}
	best, kept := top[0], top[:0]
	for token, x := range logits {
		if len(kept) == len(top) && x <= kept[len(kept)-1].Value {
			continue
		}
		place, _ := slices.BinarySearchFunc(kept, x, func(p step.LogProb, x float32) int { return cmp.Or(cmp.Compare(x, p.Value), -1) })
		kept = slices.Insert(kept[:min(len(kept), len(top)-1)], place, step.LogProb{Token: int32(token), Value: x})
	}
	for i := range top {
		top[i].Value = top[i].Value - logits[best.Token] + best.Value
	}
	return nil
}
