package draft

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/heddle/heddle/internal/sampling"
	"github.com/heddle/heddle/llm/internal/kv"
	"github.com/heddle/heddle/llm/internal/step"
)

// A Network runs batches through a model that drafts. It is an engine's Network.
type Network interface {
	Start(context.Context, *step.Batch) error
	Pick(context.Context, []step.Pick) error
	Sampled() []int32
	Carried(row int) ([]float32, error) // the hidden state that an MTP block reads
}

// Sizes are the limits that a drafting network was built for.
type Sizes struct {
	Context, Batch, Parallel, TableWidth int
	Memory                               kv.Sizes

	Vocabulary int // the tokens that both models have
	Width      int // of a hidden state
}

// A Model drafts with a network that has a KV cache of its own. Each pass through it
// gives every stream one more draft, which is the likeliest token.
//
// The network is a smaller model, or the target's block for multi-token prediction (MTP).
// A smaller model reads the text when it is next asked for a draft. An MTP block reads each
// token beside the target's hidden state at the token before. Those states last for one
// step, so what it does not read in time, it skips.
type Model struct {
	Sizes
	network Network
	target  Network // nil unless the network is an MTP block
	pool    *kv.Pool
	readers []reader

	// Of the present pass.
	batch   *step.Batch
	hidden  []float32   // a row for each token, for an MTP block
	picks   []step.Pick // one for each of Parallel rows, to get its token's probability
	reading []*Stream   // in the order of the batch
	asking  []*Stream   // those that get a draft, in the order of its scored rows
}

// A reader is a stream's place in the drafting network.
type reader struct {
	taken bool
	pages *kv.Sequence
	read  []int32 // the tokens that the network has been given
	known int     // how many of them are no drafts
	ahead int     // a token's place in the text, less its place in read
	spans [2]step.Span
}

// NewModel returns the drafter of a smaller model.
func NewModel(network Network, s Sizes) *Model {
	m := &Model{
		Sizes: s, network: network, pool: kv.NewPool(s.Memory), readers: make([]reader, s.Parallel), picks: make([]step.Pick, s.Parallel),
		batch: step.NewBatch(s.Batch, s.Parallel, s.TableWidth), reading: make([]*Stream, 0, s.Parallel), asking: make([]*Stream, 0, s.Parallel),
	}
	for i := range m.readers {
		m.readers[i] = reader{pages: m.pool.NewSequence(s.Context, nil), read: make([]int32, 0, s.Context)}
		m.picks[i] = step.Pick{Row: i, LogProbs: make([]step.LogProb, 1)}
	}
	return m
}

// NewMTP returns the drafter of the target's block for multi-token prediction.
func NewMTP(block, target Network, s Sizes) *Model {
	m := NewModel(block, s)
	m.target, m.hidden = target, make([]float32, s.Batch*s.Width)
	return m
}

// Draft implements [Drafter]. It leaves alone a stream that has drafts already. If the
// network fails, the streams go without drafts.
func (m *Model) Draft(ctx context.Context, streams []*Stream, b *Budget) {
	m.asking = m.asking[:0]
	for _, s := range streams {
		if m.settle(s); s.open() && s.drafts() == 0 && len(m.asking) < m.Parallel {
			m.asking = append(m.asking, s)
		}
	}
	if !b.affords(m.asking) {
		m.asking = m.asking[:0]
	}
	err := m.catchUp(ctx, streams, b)
	for err == nil && b.affords(m.asking) {
		err = m.goOn(ctx, b)
	}
	for _, s := range m.reading {
		if err != nil {
			s.Release()
		}
	}
	clear(m.reading[:cap(m.reading)])
	clear(m.asking[:cap(m.asking)])
	m.reading = m.reading[:0]
}

// settle ends the last step's passes. A smaller model keeps the drafts that stood. An MTP
// block keeps none, since it will read them again with the target's own hidden states.
func (m *Model) settle(s *Stream) {
	r := s.reader
	if r == nil || r.known == len(r.read) {
		return
	}
	for m.target == nil && r.known < min(len(r.read), s.known-1) && r.read[r.known] == s.text[r.known] {
		r.known++
	}
	r.commit()
}

func (r *reader) commit() {
	r.known = r.pages.Commit(r.read[:r.known])
	r.read = r.read[:r.known]
}

// catchUp has the network read the streams' known tokens, and draft for those that ask and are not too far behind.
func (m *Model) catchUp(ctx context.Context, streams []*Stream, b *Budget) error {
	// A lone hidden state is not worth a pass, but a prompt's are, and those of drafts that stood.
	several := func(s *Stream) bool { return s.states.Count > 1 }
	if len(m.asking) == 0 && (m.target == nil || !slices.ContainsFunc(streams, several)) {
		return nil
	}
	m.batch.Reset()
	asked := 0
	for _, s := range streams {
		asks := slices.Contains(m.asking[asked:], s)
		if !asks && m.target == nil {
			continue
		}
		whole, err := m.readKnown(s)
		if err != nil {
			return err
		}
		if whole && asks {
			m.score()
			m.asking[asked], asked = s, asked+1
		}
	}
	m.asking = m.asking[:asked]
	if err := m.run(ctx, b); err != nil {
		return err
	}
	for _, s := range m.reading {
		s.reader.known = len(s.reader.read)
		s.reader.commit()
	}
	return nil
}

// readKnown adds to the batch as many of a stream's unread tokens as fit, and reports whether it got to the last.
func (m *Model) readKnown(s *Stream) (whole bool, err error) {
	from, to := 0, s.known
	if m.target != nil {
		from, to = s.states.Position+1, s.states.Position+1+s.states.Count
	}
	if from == to || s.reader == nil && !m.attach(s, from) {
		return false, nil
	}
	r := s.reader
	from = max(from, len(r.read)+r.ahead)
	r.ahead = from - len(r.read)
	to = min(to, from+m.Batch-len(m.batch.Tokens))
	if from >= to || !m.add(s, s.text[from:to], false) {
		return false, nil
	}
	for position := from; position < to && m.target != nil && err == nil; position++ {
		err = m.setHidden(len(m.batch.Tokens)-(to-position), m.target, s.states.Row+position-1-s.states.Position)
	}
	return to == s.known, err
}

// attach gives a stream a reader, with what the scope has cached of the text. An MTP block is
// about to read from the given position on, and never reads the first token.
func (m *Model) attach(s *Stream, from int) bool {
	prefix, ahead := s.text[:s.known-1], 0
	if m.target != nil {
		prefix, ahead = s.text[1:from], 1
	}
	i := slices.IndexFunc(m.readers, func(r reader) bool { return !r.taken })
	if i < 0 || len(prefix) >= m.Context {
		return false
	}
	r := &m.readers[i]
	reused, ok := r.pages.Allocate(kv.Scope{Caller: s.Scope}, prefix, len(prefix)+1)
	if ok {
		s.reader, r.taken, r.read, r.known, r.ahead = r, true, append(r.read[:0], prefix[:reused]...), reused, ahead
	}
	return ok
}

// goOn has the network read each stream's newest draft, and draft the next.
func (m *Model) goOn(ctx context.Context, b *Budget) error {
	m.batch.Reset()
	m.reading = m.reading[:0]
	for _, s := range m.asking {
		if !m.add(s, s.text[len(s.text)-1:], true) {
			continue
		}
		if m.score(); m.target == nil {
			continue
		}
		if err := m.setHidden(len(m.batch.Tokens)-1, m.network, s.row); err != nil {
			return err
		}
	}
	m.asking = append(m.asking[:0], m.reading...)
	return m.run(ctx, b)
}

// add puts a stream's next tokens in the batch, unless its cache has no room for them.
func (m *Model) add(s *Stream, tokens []int32, drafts bool) bool {
	r, b := s.reader, m.batch
	start, end := len(r.read), len(r.read)+len(tokens)
	if end > m.Context || !r.pages.Grow(end) {
		return false
	}
	r.read = append(r.read, tokens...)
	if m.target != nil {
		rows := m.hidden[len(b.Tokens)*m.Width:][:len(tokens)*m.Width]
		r.spans = [2]step.Span{{Tokens: r.read[:start]}, {Tokens: r.read[start:], Embeddings: rows}}
	}
	fromSlot, toSlot := r.pages.Prepare(end, drafts)
	for i, token := range tokens {
		if int(token) >= m.Vocabulary {
			token = 0
		}
		b.AddToken(token, start+i, false, fromSlot, toSlot)
		fromSlot = toSlot
	}
	b.EndSequence(r.spans[:], r.read, r.pages.Table(), r.pages.WindowTable())
	m.reading = append(m.reading, s)
	return true
}

// score asks for the likeliest token after the batch's last.
func (m *Model) score() {
	m.batch.Keep()
	m.batch.Score(sampling.Settings{})
}

func (m *Model) setHidden(token int, from Network, row int) error {
	state, err := from.Carried(row)
	copy(m.hidden[token*m.Width:], state)
	return err
}

// run makes a pass, and adds the drafts. Only the streams that can take another go on asking.
func (m *Model) run(ctx context.Context, b *Budget) error {
	if len(m.reading) == 0 {
		return nil
	}
	began := time.Now()
	if err := m.network.Start(ctx, m.batch); err != nil {
		return err
	}
	if err := m.network.Pick(ctx, m.picks[:len(m.asking)]); err != nil {
		return err
	}
	asking := m.asking[:0]
	for row, s := range m.asking {
		token := m.network.Sampled()[row]
		if token < 0 || int(token) >= m.Vocabulary {
			continue
		}
		confidence := kind(modelKinds * math.Exp(float64(m.picks[row].LogProbs[0].Value)))
		if s.row = row; s.add(token, modelled+min(max(confidence, 0), modelKinds-1)) && s.open() {
			asking = append(asking, s)
		}
	}
	m.asking = asking
	b.spend(len(m.batch.Tokens), time.Since(began))
	return nil
}
