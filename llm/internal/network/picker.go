package network

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/llm/internal/step"
	"github.com/heddle/heddle/tensor"
)

const (
	// likeliest is how many alternatives a device finds for each row: all that the HTTP APIs allow.
	likeliest = 20
	// editsInRow makes the number of edits vary in coarse steps, so that a GPU needs few graphs.
	editsInRow = 1024
	// maxMaskBytes is the largest input that a GPU's run fetches by itself, with no call of the driver.
	maxMaskBytes = 1 << 20
)

// A picker is a small program that follows a microbatch's run, and reads its logits in
// place. Being apart from the model's, it costs a plain request nothing, and its masks
// are not needed until the logits are there.
type picker struct {
	graph  *graph.Graph
	runner *graph.Runner
	rows   int // the most in a run

	graph.Adjustments
	settings, sampled graph.Value

	// A picker that scores has these too.
	sources, given           graph.Value
	chosen, top, topLogProbs graph.Value

	// The latest step's.
	next  int          // the first pick that it has not looked at
	taken []*step.Pick // in its current run
}

// newPicker builds the program for up to so many rows of logits at a time.
func newPicker(output graph.Value, rows int, scores bool) *picker {
	g, vocabulary := graph.New(), output.Size(1)
	words := op.MaskWords(vocabulary)
	rows = min(rows, output.Size(0), max(maxMaskBytes/(4*words), 1))
	p := &picker{graph: g, rows: rows, taken: make([]*step.Pick, 0, rows)}
	logits, picks, edits := g.Borrow(output), g.Dim(rows), g.Dim(editRows(vocabulary))
	p.Adjustments = graph.Adjustments{
		Table: g.Input(tensor.I32, picks, graph.AdjustColumns), Masks: g.Input(tensor.I32, g.Dim(rows), words),
		Tokens: g.Input(tensor.I32, edits, editsInRow), Penalties: g.Input(tensor.F32, edits, editsInRow), Biases: g.Input(tensor.F32, edits, editsInRow),
	}
	p.settings = g.Input(tensor.F32, picks, graph.SampleSettings)
	if p.sampled = logits.Adjust(p.Adjustments).Sample(p.settings); !scores {
		return p
	}

	p.sources, p.given = g.Input(tensor.I32, picks), g.Input(tensor.I32, picks)
	zero := graph.Const(g, []int32{0})
	p.sampled = p.given.Less(zero).Where(p.sampled, p.given)
	x := logits.Gather(0, p.sources)
	chosen := x.GatherElements(1, p.sampled.Maximum(zero).Unsqueeze(1))
	top, tokens := x.TopK(min(likeliest, vocabulary))
	greatest := top.Slice(1, 0, 1)
	total := x.Sub(greatest).Exp().Sum(1).Unsqueeze(1)
	p.chosen, p.top, p.topLogProbs = chosen.Sub(greatest).Sub(total.Log()), tokens, top.Sub(greatest).Sub(total.Log())
	p.sampled = p.sampled.Add(zero) // a GPU writes a result straight to the host only if no kernel reads it
	return p
}

func editRows(edits int) int { return (edits + editsInRow - 1) / editsInRow }

func (p *picker) scores() bool { return p.chosen != none }

func (p *picker) outputs() []graph.Value {
	if p.scores() {
		return []graph.Value{p.sampled, p.chosen, p.top, p.topLogProbs}
	}
	return []graph.Value{p.sampled}
}

func (p *picker) load(ctx context.Context, device backend.Device, lender *graph.Runner) error {
	compiled, err := p.graph.Compile(ctx, device, nil, p.outputs()...)
	if err != nil {
		return err
	}
	p.runner, err = compiled.NewRunner(lender)
	return cmp.Or(err, compiled.Close())
}

func (p *picker) close() error {
	if p.runner == nil {
		return nil
	}
	return p.runner.Close()
}

// staging is the host's copy of a picker's inputs and outputs, one picker at a time.
type staging struct {
	step.Edits
	table, masks, sources, given, sampled, top []int32
	settings, chosen, topLogProbs              []float32
}

// start runs the picks of a microbatch that are of the picker's kind, or as many as it
// has room for. It leaves taken empty if there are none.
func (p *picker) start(ctx context.Context, m *microbatch, picks []step.Pick, s *staging) (err error) {
	s.Resize(0)
	p.taken, s.table, s.masks, s.sources, s.given, s.settings = p.taken[:0], s.table[:0], s.masks[:0], s.sources[:0], s.given[:0], s.settings[:0]
	for ; p.next < len(picks) && len(p.taken) < p.rows; p.next++ {
		pick := &picks[p.next]
		if pick.Row < m.scored.start || pick.Row >= m.scored.end || len(pick.LogProbs) > 0 != p.scores() {
			continue
		}
		if !p.stage(pick, int32(pick.Row-m.scored.start), s) {
			break
		}
		p.taken = append(p.taken, pick)
	}
	if len(p.taken) == 0 {
		return nil
	}
	for len(s.Tokens)%editsInRow != 0 {
		s.Add(0, 0, 0) // no row has these
	}
	r := p.runner
	err = cmp.Or(
		graph.Set(r, p.Table, s.table), graph.Set(r, p.Masks, s.masks), graph.Set(r, p.settings, s.settings),
		graph.Set(r, p.Tokens, s.Tokens), graph.Set(r, p.Penalties, s.Penalties), graph.Set(r, p.Biases, s.Biases))
	if p.scores() {
		err = cmp.Or(err, graph.Set(r, p.sources, s.sources), graph.Set(r, p.given, s.given))
	}
	if err == nil {
		err = r.Start(ctx, m.runner)
	}
	if err != nil {
		p.taken = p.taken[:0]
	}
	return err
}

// stage adds a pick to the inputs, unless its edits do not fit. Those of a lone pick always do.
func (p *picker) stage(pick *step.Pick, source int32, s *staging) bool {
	first := len(s.Tokens)
	if pick.Editor != nil {
		pick.Editor.AppendEdits(&s.Edits, pick.Ahead)
	}
	if len(s.Tokens) > p.Tokens.Size(0)*editsInRow {
		s.Resize(first)
		return false
	}
	entry := [graph.AdjustColumns]int32{
		graph.AdjustSource: source, graph.AdjustFirstEdit: int32(first), graph.AdjustEdits: int32(len(s.Tokens) - first), graph.AdjustMask: -1,
	}
	if start, words := len(s.masks), p.Masks.Size(1); pick.Mask != nil {
		entry[graph.AdjustMask], s.masks = int32(start/words), slices.Grow(s.masks, words)[:start+words]
		clear(s.masks[start+copy(s.masks[start:], view.As[int32](view.Bytes(pick.Mask))):])
	}
	given := int32(-1)
	if pick.Given {
		given = pick.LogProbs[0].Token
	}
	s.table, s.settings = append(s.table, entry[:]...), append(s.settings, pick.Settings[:]...)
	s.sources, s.given = append(s.sources, source), append(s.given, given)
	return true
}

// wait ends the picker's run, and fetches its outputs.
func (p *picker) wait(s *staging) (err error) {
	r := p.runner
	if err := r.Wait(); err != nil {
		return err
	}
	if s.sampled, err = graph.Get(r, p.sampled, s.sampled); err != nil || !p.scores() {
		return err
	}
	var errs [3]error
	s.chosen, errs[0] = graph.Get(r, p.chosen, s.chosen)
	s.top, errs[1] = graph.Get(r, p.top, s.top)
	s.topLogProbs, errs[2] = graph.Get(r, p.topLogProbs, s.topLogProbs)
	return errors.Join(errs[:]...)
}
