package hub

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// lock creates a folder and waits to be its only writer. The operating system
// releases the lock if the process dies.
func lock(ctx context.Context, folder string) (unlock func(), err error) {
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(folder, "lock"), os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return nil, err
	}
	// Polling, since a blocking lock could not be cancelled.
	for err == nil {
		var locked bool
		if locked, err = tryLock(file); locked {
			return func() { file.Close() }, nil
		} else if err == nil {
			err = sleep(ctx, 100*time.Millisecond)
		}
	}
	file.Close()
	return nil, fmt.Errorf("lock %s: %w", folder, err)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
