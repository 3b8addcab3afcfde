package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/heddle/heddle/internal/sampling"
	"github.com/heddle/heddle/llm/internal/draft"
	"github.com/heddle/heddle/llm/internal/kv"
	"github.com/heddle/heddle/llm/internal/step"
)

// digest stands for a model: its output depends on every token and their order.
func digest(tokens []int32) int32 {
	h := uint32(1)
	for _, t := range tokens {
		h = fold(h, t)
	}
	return int32(h % 9973)
}

func fold(h uint32, token int32) uint32 { return h*31 + uint32(token) + h>>13 }

// The toy adds these to what it caches of a token: an input that the engine does not
// know, and a number for the long factors.
const (
	tint      = step.Input("tint")
	longShift = 10000
)

// output returns what the toy gives after the first n tokens of a sequence.
func (c Config) output(sequence []int32, n int) int32 {
	tokens := slices.Clone(sequence[:n])
	if c.LongRoPE > 0 && len(sequence) > c.LongRoPE {
		for i := range tokens {
			tokens[i] += longShift
		}
	}
	return digest(tokens)
}

func (c Config) continuation(prompt []int32, n int) []int32 {
	tokens := slices.Clone(prompt)
	for range n {
		tokens = append(tokens, c.output(tokens, len(tokens)))
	}
	return tokens[len(prompt):]
}

// toy is a network that keeps tokens in its cache and reads them back through
// the page table, so that any misplaced page changes its output.
type toy struct {
	Config
	cache, seen     []int32
	contents        []int32 // of each token, with all its inputs
	hidden, sampled []int32
	needPicks       []bool
	row             [1]float32
	onStep          func(*step.Batch) error

	window []int32
	states []uint32
}

func start(t interface{ Cleanup(func()) }, c Config, onStep func(*step.Batch) error, drafters ...draft.Drafter) *Engine {
	c.Verified = min(c.Scored, c.Batch-c.Whole) - 1
	e := New(&toy{
		Config: c, cache: make([]int32, c.Pages*kv.PageSize), seen: make([]int32, 0, c.Context), contents: make([]int32, c.Batch), onStep: onStep,
		window: make([]int32, c.Memory().WindowPages*kv.PageSize), states: make([]uint32, c.Memory().Slots),
	}, c, draft.New(0, draft.Costs{}, drafters...))
	t.Cleanup(e.Close)
	return e
}

func (n *toy) Start(_ context.Context, b *step.Batch) error {
	if len(b.Tokens) == 0 || len(b.Tokens) > n.Batch || len(b.Scored) > n.Scored || int(slices.Max(b.Sequences)) >= n.Parallel {
		return fmt.Errorf("batch out of bounds: %+v", b)
	}
	slot := func(i int32, position int32) *int32 {
		if n.Pages == 0 {
			return &n.contents[i-b.Positions[i]+position]
		}
		page := b.Pages[int(b.Sequences[i])*n.TableWidth()+int(position)/kv.PageSize]
		return &n.cache[page*kv.PageSize+position%kv.PageSize]
	}
	contents := b.Values(tint, 0, len(b.Tokens), n.contents)
	for i, token := range b.Tokens {
		if row := b.Embedding(i); len(row) > 0 {
			token = int32(row[0] + row[1])
		}
		contents[i] += token + longShift*b.Long[i]
		*slot(int32(i), b.Positions[i]) = contents[i]
	}
	if err := cmp.Or(n.slide(b, slot), n.recur(b, slot)); err != nil {
		return err
	}
	n.hidden, n.sampled = n.hidden[:0], n.sampled[:0]
	for _, i := range b.Kept {
		n.seen = n.seen[:0]
		for position := range b.Positions[i] + 1 {
			n.seen = append(n.seen, *slot(i, position))
		}
		n.hidden = append(n.hidden, digest(n.seen))
	}
	n.needPicks = n.needPicks[:0]
	for row, i := range b.Scored {
		n.sampled, n.needPicks = append(n.sampled, n.hidden[i]), append(n.needPicks, b.Sampling[row*len(sampling.Settings{})] != 0)
	}
	if n.onStep != nil {
		return n.onStep(b)
	}
	return nil
}

// slide keeps a windowed cache too, in which each token must see what the full one holds.
func (n *toy) slide(b *step.Batch, full func(i, position int32) *int32) error {
	if n.Window == 0 {
		return nil
	}
	slot := func(i int, position int32) *int32 {
		page := b.WindowPages[int(b.Sequences[i])*n.TableWidth()+int(position)/kv.PageSize]
		return &n.window[page*kv.PageSize+position%kv.PageSize]
	}
	for i, token := range n.contents[:len(b.Tokens)] {
		*slot(i, b.Positions[i]) = token<<12 | b.Positions[i]
	}
	for i, last := range b.Positions {
		for position := max(last+1-int32(n.Window), 0); position <= last; position++ {
			if *slot(i, position) != *full(int32(i), position)<<12|position {
				return fmt.Errorf("position %d sees another token at %d of its window", last, position)
			}
		}
	}
	return nil
}

// recur keeps a recurrent state too, which must sum up what the full cache holds.
func (n *toy) recur(b *step.Batch, full func(i, position int32) *int32) error {
	if !n.Recurrent {
		return nil
	}
	for i, token := range n.contents[:len(b.Tokens)] {
		for other, sequence := range b.Sequences {
			if sequence != b.Sequences[i] && (b.From[other] == b.To[i] || b.To[other] == b.To[i]) {
				return fmt.Errorf("slot %d is written while another sequence uses it", b.To[i])
			}
		}
		state, want := uint32(1), uint32(1)
		if b.From[i] >= 0 {
			state = n.states[b.From[i]]
		}
		for position := range b.Positions[i] {
			want = fold(want, *full(int32(i), position))
		}
		if n.states[b.To[i]] = fold(state, token); state != want {
			return fmt.Errorf("position %d continues another sequence's state", b.Positions[i])
		}
	}
	return nil
}

func (n *toy) Wait() error                       { return nil }
func (n *toy) Sampled() []int32                  { return n.sampled }
func (n *toy) Logits(row int) ([]float32, error) { return n.lend(n.sampled[row]) }
func (n *toy) Hidden(row int) ([]float32, error) { return n.lend(n.hidden[row]) }

func (n *toy) lend(value int32) ([]float32, error) {
	n.row[0] = float32(value)
	return n.row[:], nil
}

// Pick spoils each row that has no pick but should: a sampler that picks says so in its settings.
func (n *toy) Pick(_ context.Context, picks []step.Pick) error {
	for row, needed := range n.needPicks {
		if needed && !slices.ContainsFunc(picks, func(p step.Pick) bool { return p.Row == row }) {
			n.sampled[row] = step.Impossible
		}
	}
	return nil
}

type plain struct{ picks bool }

func (plain) Expect(drafts []int32) int            { return len(drafts) }
func (plain) Ready(int) bool                       { return true }
func (p plain) Pick(int, *step.Pick) (bool, error) { return p.picks, nil }
func (plain) Accept(int32) bool                    { return false }

func (p plain) Settings(int) (s sampling.Settings) {
	if p.picks {
		s[0] = 1
	}
	return s
}

// A script proposes the toy's own continuation, with the drafts at some positions spoilt.
type script struct {
	config Config
	most   int
	wrong  func(position int) bool
}

func (s script) Draft(_ context.Context, streams []*draft.Stream, _ *draft.Budget) {
	for _, stream := range streams {
		for _, token := range s.config.continuation(stream.Text(), s.most) {
			if s.wrong(len(stream.Text())) {
				token++
			}
			stream.Add(token)
		}
	}
}

func count(from, n int) []int32 {
	tokens := make([]int32, n)
	for i := range tokens {
		tokens[i] = int32(from + i)
	}
	return tokens
}

func continuing(prompt []int32, n int) Request {
	return Request{Prompt: step.Text(prompt), Sampler: plain{}, MaxTokens: n}
}

// submit makes a call of the requests.
func submit(t interface{ Fatal(...any) }, ctx context.Context, e *Engine, requests ...Request) (sequences []*Sequence) {
	var size Size
	for _, r := range requests {
		size.Prompt, size.Output = size.Prompt+r.Prompt.Len(), size.Output+r.MaxTokens
	}
	c, err := e.Admit(ctx, step.Digest{}, size)
	if err != nil {
		t.Fatal(err)
	}
	for _, r := range requests {
		sequences = append(sequences, c.Submit(r))
	}
	return sequences
}

func generate(t testing.TB, ctx context.Context, e *Engine, prompt []int32, n int) *Sequence {
	return submit(t, ctx, e, continuing(prompt, n))[0]
}

func drain(s *Sequence) (tokens []int32, err error) {
	for {
		token, ok, err := s.Next()
		if ok {
			tokens = append(tokens, token)
			continue
		}
		if finished, failure := s.Finished(); finished || err != nil || failure != nil {
			return tokens, cmp.Or(err, failure)
		}
		s.call.Wait()
	}
}

func expect(t testing.TB, s *Sequence) {
	t.Helper()
	got, err := drain(s)
	if want := s.call.engine.config.continuation(s.tokens[:s.prompt], s.request.MaxTokens); err != nil || !slices.Equal(got, want) {
		t.Errorf("generated %v, %v; want %v", got, err, want)
	}
}

var roomy = Config{Context: 256, Batch: 64, Chunk: 16, Parallel: 4, Scored: 4, Queue: 20, Pages: 32}
