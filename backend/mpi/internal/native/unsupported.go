//go:build nogpu || !linux || !(amd64 || arm64)

package native

import (
	"errors"
	"time"
)

// Join fails.
func Join(time.Duration) (Job, error) {
	return Job{}, errors.New("this program was built without MPI, which needs 64-bit Linux and no nogpu tag")
}
