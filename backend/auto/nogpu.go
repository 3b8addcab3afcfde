//go:build nogpu || !(linux || windows) || !(amd64 || arm64)

package auto

import (
	"fmt"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/absent"
)

var (
	cudaKind = leftOut("cuda", "this program was built without CUDA, which needs 64-bit Linux or Windows and no nogpu tag")
	hipKind  = leftOut("hip", "this program was built without HIP, which needs 64-bit Linux and no nogpu tag")
)

// leftOut returns a backend that has no devices, for a reason.
func leftOut(name, reason string) kind {
	return kind{
		name:  name,
		count: func() (int, error) { return 0, absent.Errorf("%s", reason) },
		open: func(which unit, _ Options) (backend.Device, error) {
			return nil, fmt.Errorf("%s:%d: %s", name, which.index, reason)
		},
	}
}
