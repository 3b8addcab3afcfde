package serving

import (
	"log/slog"
	"time"
)

// Options limit what clients can hold on to, and say who hears of their requests.
type Options struct {
	// MaxBodyBytes is the size of the largest request. The default is 4 MiB, or
	// 32 MiB if a model sees images or transcribes.
	MaxBodyBytes int64

	// MaxHeldBytes bounds the memory of all requests in flight in the process: their
	// bodies once decoded, and the answers that wait to be sent whole. A request may
	// take half, or it gets status 400; if there is no room for it now, it gets 429.
	// The default is 256 MiB, or 64 times MaxBodyBytes if that is more.
	MaxHeldBytes int64

	// WriteTimeout is how long a client may take over one event of a stream, or
	// over a whole response, before it is dropped. The default is a minute. It
	// takes the place of the server's WriteTimeout, which would cut streams short.
	WriteTimeout time.Duration

	// KeepAlive is how long a stream may be silent, as while a long prompt is read, before
	// it gets an event that only keeps clients and proxies waiting. The default is 15 seconds.
	KeepAlive time.Duration

	// Logger gets a line for each request, which never has any of its text, and hears
	// of failures that are not the client's fault. Without one, nothing is logged.
	Logger *slog.Logger

	// Observe is called with each request's report once it is answered, from many
	// goroutines. [Metrics.Observe] is such a function.
	Observe func(*Report)
}
