package launch

import "testing"

func TestGridLimits(t *testing.T) {
	for _, c := range []struct {
		grid        Grid
		nvidia, amd bool
	}{
		{Grid{1<<24 - 1, 65535, 65535}, true, true},
		{Grid{1 << 24}, true, false},
		{Grid{1<<31 - 1}, true, false},
		{Grid{1, 65536}, false, false},
		{Grid{1, 1, 65536}, false, false},
	} {
		l := Launch{Grid: c.grid, Threads: 256}
		if nvidia, amd := (Target{}).Fits(l), (Target{Wavefront: 64}).Fits(l); nvidia != c.nvidia || amd != c.amd {
			t.Errorf("%+v: got %v and %v", c, nvidia, amd)
		}
	}
}
