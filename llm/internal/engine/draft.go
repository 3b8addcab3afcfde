package engine

import (
	"time"

	"github.com/heddle/heddle/llm/internal/draft"
	"github.com/heddle/heddle/llm/internal/kv"
)

// propose drafts for the streams. It gives them no room while a prompt is being read or the
// streams alone fill the rows that can be verified, since a row then costs all that it may gain.
func (e *Engine) propose() {
	if e.speculator == nil {
		return
	}
	limit, rows, prompting := e.config.Verified, 0, false
	for _, s := range e.running {
		if s.decoding() {
			rows += 1 + s.redo
		} else {
			prompting = prompting || !s.ended && !s.stalled()
		}
	}
	if prompting {
		limit = rows
	}
	streams := e.streams[:0]
	for _, s := range e.running {
		if d := s.request.Drafts; d != nil && !s.ended {
			d.Begin(s.tokens[:s.length], min(e.draftRoom(s), limit-rows), s.redo)
			streams = append(streams, d)
		}
	}
	err := catch(func() error {
		e.speculator.Propose(e.ctx, streams, rows, limit)
		return nil
	})
	for _, s := range e.running {
		if s.proposed = 0; s.request.Drafts != nil && !s.ended {
			s.proposed = s.request.Drafts.Chosen()
			e.try(s, func() error { return err })
		}
	}
	clear(streams)
}

// draftRoom returns the most drafts that a stream may have. The token after the last of them
// must still fit in the sequence, and none may take it across LongRoPE's length.
func (e *Engine) draftRoom(s *Sequence) int {
	if !s.decoding() {
		return 0
	}
	end := len(s.tokens) - 1
	if e.config.long(end) && !e.config.long(s.length) {
		end = e.config.LongRoPE
	}
	if e.config.Recurrent { // the end of a page needs its checkpoint
		end = min(end, kv.PagesFor(s.length)*kv.PageSize)
	}
	return end - s.length
}

// scheduleDrafts adds the drafts for which there is room.
func (e *Engine) scheduleDrafts() {
	for i := range e.chunks {
		c, room := &e.chunks[i], e.config.Verified-e.tokens
		if c.proposed > 0 && room > 0 {
			c.drafts = c.pages.GrowForDrafts(c.length, min(c.proposed, room))
			e.tokens, e.rows = e.tokens+c.drafts, e.rows+c.drafts
		}
	}
	e.streamTokens = e.tokens
}

// timed tells the speculator how long a step took, unless it had a prompt.
func (e *Engine) timed(took time.Duration) {
	if e.speculator != nil && e.tokens == e.streamTokens {
		e.speculator.Timed(len(e.chunks), e.tokens, took)
	}
}

// keepsAll reports whether the step keeps a sequence's hidden states for an MTP block. A full batch does not.
func (e *Engine) keepsAll(s *Sequence) bool {
	return e.config.MTP && s.request.Drafts != nil && len(e.running) < e.config.Verified
}

// noteDrafts is called before a chunk is committed, with the end of its tokens that stand.
func (e *Engine) noteDrafts(c chunk, end int) {
	if c.keptAll {
		c.request.Drafts.Computed(draft.States{Position: c.computed, Count: end - c.computed, Row: c.firstKept})
	}
	if c.drafts == 0 {
		return
	}
	accepted := int64(max(end-c.computed-c.count, 0))
	c.drafted.Add(int64(c.drafts))
	c.accepted.Add(accepted)
	e.stats.DraftedTokens += int64(c.drafts)
	e.stats.AcceptedTokens += accepted
}

// Drafted returns how many drafts have been verified so far, and how many of them stood.
func (s *Sequence) Drafted() (drafted, accepted int) {
	accepted = int(s.accepted.Load()) // first, so that it is never the greater
	return int(s.drafted.Load()), accepted
}
