package service

import (
	"sync"
	"time"

	"github.com/heddle/heddle/llm"
)

// keepAlive calls KeepAlive whenever a stream has been silent for the options' interval.
// It does so only while the handler waits for a piece, so the two never run at once.
func (x *Exchange) keepAlive(pieces Stream) Stream {
	return func(yield func(llm.Piece, error) bool) {
		var mu sync.Mutex
		var timer *time.Timer // nil once the stream has ended
		interval := x.options.KeepAlive
		tick := func() {
			mu.Lock()
			defer mu.Unlock()
			if timer != nil && (time.Since(x.sent) < interval || x.KeepAlive() == nil) {
				timer.Reset(interval - time.Since(x.sent))
			}
		}
		mu.Lock()
		timer = time.AfterFunc(interval, tick)
		mu.Unlock()
		defer func() {
			mu.Lock()
			defer mu.Unlock()
			timer.Stop()
			timer = nil
		}()
		pieces(func(p llm.Piece, err error) bool {
			mu.Lock()
			defer mu.Unlock()
			return yield(p, err)
		})
	}
}
