package service

import (
	"fmt"
	"sync"
	"time"

	"github.com/heddle/heddle/llm"
)

// The limits on a request, which are OpenAI's but for the last two.
const (
	MaxChoices     = 128
	MaxInputs      = 2048
	MaxTopLogProbs = 20
	maxStops       = 64
	maxItems       = 1 << 16 // of any list but one of numbers
)

const (
	defaultMaxBody          = 4 << 20
	defaultMaxBodyWithMedia = 32 << 20
	defaultWriteTimeout     = time.Minute
	defaultKeepAlive        = 15 * time.Second
	heldPerBody             = 64
)

// What a request is taken to hold, in bytes.
const (
	// A body is copied as it is decoded and rendered, and each of its JSON values may
	// become a struct, and then a template's value.
	bodyByteCost, valueCost = 8, 128
	// A text that is tokenized with no limit needs this much for each byte, at worst.
	tokenizedByteCost = 48
	// A generated token has its text. Its log-probabilities are packed in a row.
	textCost, rowCost, packedCost = 16, 56, 9
	// Those of a prompt's token are each an [llm.LogProb].
	logProbCost = 80
)

// inFlight is what the requests of all handlers hold, since they share one heap.
var inFlight struct {
	sync.Mutex
	bytes int64
}

// Hold reserves memory until the exchange ends. It comes before the work is
// admitted, so that only a very long answer can then fail for load. What says what the memory is for.
func (x *Exchange) Hold(bytes int64, what string) error {
	limit, total := x.options.MaxHeldBytes, x.held+bytes
	if total > limit/2 {
		return Invalid("", "with %s the request needs %d bytes of memory, over the limit of %d", what, total, limit/2)
	}
	// Large requests leave a quarter, so that they cannot shut out the small.
	if total > limit/256 {
		limit -= limit / 4
	}
	inFlight.Lock()
	defer inFlight.Unlock()
	if inFlight.bytes+bytes > limit {
		return fmt.Errorf("%w: other requests hold the memory that this one needs", llm.ErrBusy)
	}
	inFlight.bytes, x.held = inFlight.bytes+bytes, total
	return nil
}

// HoldToTokenize reserves what it takes to tokenize all of the request's text, however long.
func (x *Exchange) HoldToTokenize() error {
	return x.Hold(tokenizedByteCost*x.bodyBytes, "its tokens")
}

// HoldText reserves memory for text that the body does not spell out, as if it did.
func (x *Exchange) HoldText(bytes int) error { return x.Hold(bodyByteCost*int64(bytes), "its text") }

// HoldTokens reserves memory for tokens that the body does not spell out.
func (x *Exchange) HoldTokens(n int) error { return x.Hold(4*int64(n), "its tokens") }

// HoldVectors reserves memory for n embeddings, and a copy of them to send.
func (x *Exchange) HoldVectors(n, width int) error {
	return x.Hold(2*4*int64(n)*int64(width), "its vectors")
}

func (x *Exchange) release(bytes int64) {
	inFlight.Lock()
	defer inFlight.Unlock()
	inFlight.bytes, x.held = inFlight.bytes-bytes, x.held-bytes
}
