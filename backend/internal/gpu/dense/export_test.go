package dense

import (
	"testing"
)

// WithEachKernel runs a test with each of Hopper's kernels, or of the portable ones, as the only choice.
func WithEachKernel(t *testing.T, onHopper bool, test func(*testing.T)) {
	choices := &portableKernels
	if onHopper {
		choices = &hopperKernels
	}
	all := *choices
	defer func() { *choices = all }()
	for _, k := range all {
		*choices = []kernel{k}
		t.Run(k.name(), test)
	}
}
