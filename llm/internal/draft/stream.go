package draft

import "github.com/heddle/heddle/llm/internal/step"

// MaxDrafts is the most drafts of one stream in a step.
const MaxDrafts = 31

// Options describe a reply.
type Options struct {
	Scope   step.Digest // of the cache
	Guide   Guide       // nil if the reply is free
	Repeats bool        // the caller expects the same text from the same request
	Verify  int         // if not 0, each step has so many arbitrary drafts, and no others
}

// A Guide follows a reply through the constraint that it is held to.
type Guide interface {
	// Accept forgets the drafts, and moves past tokens of the reply. The other methods are
	// called before its next call only if the guide is wanted.
	Accept(tokens []int32, wanted bool)
	// Try moves past a draft, unless it is known that the constraint forbids it.
	Try(token int32) bool
	// Forced returns the next token if the constraint leaves no choice of text, or else -1.
	// If it is not sure, the constraint allows other white space.
	Forced() (token int32, sure bool)
}

// A Stream is a reply with its drafts for the next step, and its record of earlier ones.
type Stream struct {
	Options
	text  []int32 // the known tokens, and then the drafts
	known int
	room  int // for drafts
	redo  int

	guesses       [MaxDrafts]guess
	taken, chosen int // drafts that the budget has looked at, and that it keeps
	record        record

	// For a [Model].
	states States
	reader *reader
	row    int // of its newest draft, in the latest pass
}

type guess struct {
	token  int32
	kind   kind
	chance float64 // that it stands, and all before it
}

// NewStream returns the stream of a reply to the prompt.
func NewStream(prompt []int32, o Options) *Stream {
	return &Stream{Options: o, text: prompt, known: len(prompt)}
}

// Begin starts a step. The text is all known tokens, and has the capacity for so many
// drafts. The step computes redo of the known tokens again, which were rolled back.
func (s *Stream) Begin(text []int32, room, redo int) {
	if s.learn(text[s.known:]); s.Guide != nil {
		s.Guide.Accept(text[s.known:], room > 0)
	}
	s.text, s.known, s.room, s.redo, s.chosen = text, len(text), min(max(room, 0), MaxDrafts), redo, 0
}

// learn compares the drafts with the tokens that came. Those that were not chosen count
// too, so a stream that has backed off notices when its drafts become good.
func (s *Stream) learn(tokens []int32) {
	s.record.fade()
	for i, g := range s.guesses[:min(s.drafts(), len(tokens))] {
		if s.record.add(g.kind, g.token == tokens[i]); g.token != tokens[i] {
			break
		}
	}
}

// States are the target's final hidden states at some positions of a stream, in the step that has just run.
type States struct {
	Position, Count int
	Row             int // of the first, among the step's kept rows
}

// Computed offers the states to the next call of [Speculator.Propose].
func (s *Stream) Computed(states States) { s.states = states }

// Release frees what the stream holds in a drafter's cache. It may go on later.
func (s *Stream) Release() {
	if r := s.reader; r != nil {
		r.pages.Release()
		s.reader, r.taken = nil, false
	}
	s.states = States{}
}

// Chosen returns how many drafts the step is to verify. They follow the text that Begin was given.
func (s *Stream) Chosen() int { return s.chosen }

// Text returns the known tokens, and then the drafts so far.
func (s *Stream) Text() []int32 { return s.text }

// Add adds a draft that is likely to stand. It reports false if there is no room, or the guide forbids it.
func (s *Stream) Add(token int32) bool { return s.add(token, forced) }

func (s *Stream) add(token int32, k kind) bool {
	if !s.open() || s.Guide != nil && !s.Guide.Try(token) {
		return false
	}
	s.guesses[s.drafts()] = guess{token, k, s.chance(s.drafts()) * s.record.chance(k)}
	s.text = append(s.text, token)
	return true
}

func (s *Stream) drafts() int { return len(s.text) - s.known }

func (s *Stream) open() bool { return s.drafts() < s.room && s.Verify == 0 }

// chance returns the probability that the first n drafts all stand.
func (s *Stream) chance(n int) float64 {
	if n == 0 {
		return 1
	}
	return s.guesses[n-1].chance
}

// fill gives a benchmark its drafts. They are scattered over the vocabulary, so that
// they are rejected and choose various experts.
func (s *Stream) fill(vocabulary int) {
	const golden = 0x9e3779b9
	s.chosen = min(s.Verify, s.room)
	drafts := s.text[s.known:][:s.chosen]
	for i := range drafts {
		drafts[i] = int32(uint32(s.known+i) * golden % uint32(vocabulary))
	}
}
