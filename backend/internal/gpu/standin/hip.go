package standin

import (
	"cmp"
	_ "embed"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/ebitengine/purego"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/gpu"
	"github.com/heddle/heddle/backend/internal/gpu/amd"
	"github.com/heddle/heddle/backend/internal/gpu/driver"
	"github.com/heddle/heddle/backend/internal/gpu/kernels"
)

//go:embed hip/runtime.cpp
var hipSource []byte

var buildHIP = sync.OnceValues(func() (string, error) {
	cuda, err := buildDriver()
	if err != nil {
		return "", err
	}
	return build(kernels.Unit{"runtime.cpp": hipSource}, "libamdhip64.so", "runtime.cpp", cuda)
})

// An AMD describes a card as HIP sees it.
type AMD struct {
	Target      string // with its features
	Wavefront   int
	HostReaches bool

	// Portable is as in the options of package hip.
	Portable bool

	// Edit, if set, plants a fault in a module's source.
	Edit func(module string, source kernels.Unit)
}

// Some cards. In an MI250X the CPU reads the card's memory, and managed pages migrate.
var (
	MI250X = AMD{Target: "gfx90a:sramecc+:xnack+", Wavefront: 64, HostReaches: true}
	RDNA2  = AMD{Target: "gfx1030", Wavefront: 32}
	RDNA3  = AMD{Target: "gfx1100", Wavefront: 32}
	RDNA4  = AMD{Target: "gfx1201", Wavefront: 32}
)

// OpenAMD is [Card.Open] through HIP.
func (c *Card) OpenAMD(t testing.TB, model AMD) backend.Device {
	t.Helper()
	d, err := c.TryOpenAMD(model)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { d.Close() })
	return d
}

// TryOpenAMD returns a device that the caller must close.
func (c *Card) TryOpenAMD(model AMD) (backend.Device, error) {
	path, err := buildHIP()
	if err != nil {
		return nil, err
	}
	library, err := driver.OpenLibrary(path)
	if err != nil {
		return nil, err
	}
	var describe func(card int32, target string, wavefront int32, hostReaches bool)
	purego.RegisterLibFunc(&describe, library, "standinDescribe")
	describe(int32(c.index), model.Target, int32(model.Wavefront), model.HostReaches)

	o := c.options
	config := gpu.Config{
		Name: fmt.Sprintf("hip-standin:%d", c.index), ForceBLAS: o.ForceBLAS, Managed: o.Managed, Oversubscribe: o.Oversubscribe,
		TeamPatience: cmp.Or(o.TeamPatience, time.Hour), Logger: o.Logger,
	}
	if o.BLAS || o.ForceBLAS {
		config.BLAS = []string{path}
	}
	if o.NCCL {
		config.Collectives = c.library.path // RCCL has NCCL's functions
	}
	if config.Driver, err = driver.LoadHIP(path); err != nil {
		return nil, err
	}
	if config.Card, err = config.Driver.Card(c.index); err != nil {
		return nil, err
	}
	return amd.Open(config, model.Portable, func(target amd.Target, module string) ([]byte, error) {
		unit, err := kernels.Sources().Unit(module+".cu", platform)
		if err != nil {
			return nil, err
		}
		if model.Edit != nil {
			model.Edit(module, unit)
		}
		return buildModule(unit, module, append(target.Macros(), fmt.Sprint("-DSTANDIN_WAVEFRONT=", model.Wavefront))...)
	})
}
