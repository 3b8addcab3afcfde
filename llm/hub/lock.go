package hub

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/heddle/heddle/internal/filelock"
)

// lock creates a folder and waits to be its only writer.
func lock(ctx context.Context, folder string) (unlock func(), err error) {
	// Polling, since a blocking lock could not be cancelled.
	for err == nil {
		if err := os.MkdirAll(folder, 0o777); err != nil { // the other writer may have removed it
			return nil, err
		}
		if unlock, err = tryLock(folder); unlock != nil {
			return unlock, nil
		} else if err == nil {
			err = sleep(ctx, 100*time.Millisecond)
		}
	}
	return nil, fmt.Errorf("lock %s: %w", folder, err)
}

// tryLock returns a nil unlock if the folder has another writer.
func tryLock(folder string) (unlock func(), err error) {
	file, err := os.OpenFile(filepath.Join(folder, "lock"), os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return nil, err
	}
	if locked, err := filelock.Try(file); !locked {
		file.Close()
		return nil, err
	}
	return func() { file.Close() }, nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
