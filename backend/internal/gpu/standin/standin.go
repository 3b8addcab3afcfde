// Package standin runs the GPU backend without a GPU, for tests. It builds a
// library that exports the driver's functions and runs the real kernel sources
// on the CPU, with a fiber for each thread.
//
// It catches wrong results, reads of memory that nothing wrote, most missing
// barriers, misaligned accesses and those past a buffer's end. It says nothing
// of memory ordering, races between blocks, inline PTX, Hopper's instructions
// or speed.
package standin

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/ebitengine/purego"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/gpu"
	"github.com/heddle/heddle/backend/internal/gpu/driver"
	"github.com/heddle/heddle/internal/testenv"
)

// Options describes a card. Zero values give a small, ordinary one.
type Options struct {
	Memory          int64
	Multiprocessors int

	// Overlap makes the runtime ask for early launches, as it does of Hopper.
	Overlap bool

	// BLAS installs a stand-in cuBLAS, and ForceBLAS also has it serve every product.
	BLAS, ForceBLAS bool

	// Integrated makes the card report that it has no memory of its own, as a Jetson does.
	Integrated bool

	// NCCL installs a stand-in for that library.
	NCCL bool

	// The rest are as in [gpu.Config].
	HalfSums               bool
	Managed, Oversubscribe bool
	TeamPatience           time.Duration
	SlotBytes              int
	Logger                 *slog.Logger
}

// A Card is one of the stand-in's. Each test makes its own.
type Card struct {
	index   int
	options Options
	library *library
}

// Counts is what a card holds now, and what it has done so far.
type Counts struct {
	DeviceBytes, HostBytes int64
	Handles                int64 // contexts, streams, events, modules and graphs

	Launches, EarlyLaunches, Replays, Products, Collectives, Calls int64

	// The bytes of the process's own memory that are pinned, and those that were copied from there.
	Registered, Streamed int64

	// The latest advice on managed pages: 1 for yes, and 1 for the card or -1 for the host.
	ReadMostly, PreferredSide int64
}

// Open returns a device on a new card, and closes it when the test ends.
func Open(t testing.TB) backend.Device {
	t.Helper()
	return NewCard(t, Options{}).Open(t)
}

// NewCard adds a card. The test fails if anything on it is leaked.
func NewCard(t testing.TB, o Options) *Card {
	t.Helper()
	requireCompiler(t)
	l, err := load()
	if err != nil {
		t.Fatal(err)
	}
	arch := 80
	if o.Overlap {
		arch = 90
	}
	c := &Card{int(l.addCard(cmp.Or(o.Memory, 8<<30), int32(arch), int32(cmp.Or(o.Multiprocessors, 4)))), o, l}
	t.Cleanup(func() {
		if n := c.Counts(); !t.Failed() && (n.DeviceBytes != 0 || n.HostBytes != 0 || n.Handles != 0 || n.Registered != 0) {
			t.Errorf("leaked: %+v", n)
		}
	})
	return c
}

// Open returns a device on the card, and closes it when the test ends.
func (c *Card) Open(t testing.TB) backend.Device {
	t.Helper()
	return c.OpenShare(t, driver.Share{})
}

// OpenShare is Open for a share of the card.
func (c *Card) OpenShare(t testing.TB, share driver.Share) backend.Device {
	t.Helper()
	d, err := c.TryOpen(share)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { d.Close() })
	return d
}

// TryOpen returns a device that the caller must close.
func (c *Card) TryOpen(share driver.Share) (backend.Device, error) {
	config, err := c.Config(share)
	if err != nil {
		return nil, err
	}
	d, err := gpu.Open(config)
	if err != nil {
		return nil, err
	}
	return d, nil
}

// Config returns what the runtime needs to open the card.
func (c *Card) Config(share driver.Share) (gpu.Config, error) {
	cuda, err := driver.Load(c.library.path)
	if err != nil {
		return gpu.Config{}, err
	}
	card, err := cuda.Card(c.index)
	if err != nil {
		return gpu.Config{}, err
	}
	card.Integrated = c.options.Integrated
	config := gpu.Config{
		Name: fmt.Sprintf("standin:%d", c.index), Driver: cuda, Card: card,
		Arch: 80, Image: Image, Overlap: c.options.Overlap, HalfSums: c.options.HalfSums, ForceBLAS: c.options.ForceBLAS, MinBLASOperations: 1 << 16,
		Share: share, Coherence: backend.InHost, Managed: c.options.Managed, Oversubscribe: c.options.Oversubscribe,
		TeamPatience: cmp.Or(c.options.TeamPatience, time.Hour), SlotBytes: c.options.SlotBytes, Logger: c.options.Logger,
	}
	if c.options.BLAS || c.options.ForceBLAS {
		config.BLAS = []string{c.library.path}
	}
	if c.options.NCCL {
		config.Collectives = c.library.path
	}
	return config, nil
}

// Environment returns the variables that make another process find the stand-in
// as its NVIDIA driver, and as NVML, with the given number of cards. These may be added:
//
//	STANDIN_MEMORY       the bytes of each card
//	STANDIN_INSTANCES    the MIG instances that each is divided into
//	STANDIN_VERSION      the driver's, such as 12080
//	STANDIN_NVML_DENIED  if set, NVML refuses to start
func Environment(t testing.TB, cards int) []string {
	t.Helper()
	requireCompiler(t)
	path, err := buildDriver()
	if err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink(path, filepath.Join(filepath.Dir(path), driver.NVMLLibrary)); err != nil && !os.IsExist(err) {
		t.Fatal(err)
	}
	return []string{"LD_LIBRARY_PATH=" + filepath.Dir(path), fmt.Sprint("STANDIN_CARDS=", cards)}
}

// Counts returns the card's counts.
func (c *Card) Counts() Counts {
	n := new(Counts)
	c.library.counts(int32(c.index), n)
	return *n
}

// A Link is how one card's writes reach another.
type Link int32

// The links.
const (
	Unlinked Link = iota // the driver offers no peer access
	Sound
	Slow // a kernel that uses it takes 10 ms longer
	Corrupting
)

// Link says how the card's kernels reach another's memory. One that tries
// without peer access breaks the card.
func (c *Card) Link(to *Card, link Link) { c.library.link(int32(c.index), int32(to.index), link) }

// IllegalAddress is the result that breaks a card for good.
const IllegalAddress driver.Code = 700

// Plant makes one call of a driver function fail, after sparing some. An empty
// name stands for any function that uses the card.
func (c *Card) Plant(function string, spare int, result driver.Code) {
	c.library.plantFault(int32(c.index), function, int32(spare), int32(result))
}

// library is the loaded stand-in, with its controls.
type library struct {
	path       string
	addCard    func(memory int64, arch, multiprocessors int32) int32
	plantFault func(card int32, function string, spare, result int32)
	link       func(from, to int32, link Link)
	counts     func(card int32, counts *Counts)
}

var load = sync.OnceValues(func() (*library, error) {
	path, err := buildDriver()
	if err != nil {
		return nil, err
	}
	handle, err := driver.OpenLibrary(path)
	if err != nil {
		return nil, err
	}
	l := &library{path: path}
	purego.RegisterLibFunc(&l.addCard, handle, "standinAddCard")
	purego.RegisterLibFunc(&l.plantFault, handle, "standinPlantFault")
	purego.RegisterLibFunc(&l.link, handle, "standinLink")
	purego.RegisterLibFunc(&l.counts, handle, "standinCounts")
	return l, nil
})

func requireCompiler(t testing.TB) {
	t.Helper()
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
		t.Skip("the stand-in driver runs on linux/amd64")
	}
	testenv.Tool(t, compiler)
}
