package metal

import (
	"cmp"
	"log/slog"

	"github.com/heddle/heddle/backend"
)

// Options configures a device. Nil options are the zero value.
type Options struct {
	// Logger, if set, is warned when the kernels that use simdgroup_matrix fail
	// their check and give way to portable ones. It is also told, once, if
	// compiling takes more than a second.
	Logger *slog.Logger
}

// Count returns 1 on Apple silicon, and anywhere else an error.
func Count() (int, error) {
	if errUnavailable != nil {
		return 0, errUnavailable
	}
	return 1, nil
}

// Open opens the system's GPU; options may be nil. Anywhere but on Apple silicon
// it returns an error.
//
// The device's executables implement [backend.Profiler].
func Open(options *Options) (backend.Device, error) {
	return open(cmp.Or(options, &Options{}).Logger)
}
