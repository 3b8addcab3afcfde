package driver

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"github.com/heddle/heddle/backend/internal/gpu/launch"
)

// Where HIP's numbers differ from CUDA's, or CUDA has none.
const (
	hipHostCoherent  = 0x40000000
	hipFineGrained   = 1
	hipCoarseGrain   = 100
	hipWallClockRate = 10017 // in kHz
	hipEndOfExtras   = 3
	hipBLASPlain     = 111 // and one more for transposed
)

// LoadHIP loads AMD's runtime, and does not start it. It stays loaded for good.
func LoadHIP(name string) (*Driver, error) {
	library, err := OpenLibrary(name)
	if err != nil {
		return nil, err
	}
	d := &Driver{HIP: true, library: library}
	if err := bind(d.vendor(), d, library); err != nil {
		return nil, fmt.Errorf("%s is not a complete HIP runtime: %w", name, err)
	}
	var version int32 // 10,000,000 × major + 100,000 × minor + patch
	err = d.call(&d.GetVersion, uintptr(unsafe.Pointer(&version)))
	d.Build, d.Version = int(version), Version(version/1e7*1000+version/1e5%100*10)
	return d, err
}

func (d *Driver) vendor() string {
	if d.HIP {
		return "hip"
	}
	return "cuda"
}

// An AMDCard is what only HIP says of a card.
type AMDCard struct {
	Target          string // such as "gfx90a"
	XNACK           bool   // kernels retry an access that faults
	Managed         bool
	HostReaches     bool // the CPU addresses the card's own memory, coherently
	TickNanoseconds int  // of the clock that kernels read
}

// hipProperties is hipDeviceProp_tR0600. ROCm 5's struct of the plain name has another layout.
type hipProperties struct {
	name                           [256]byte
	uuid                           [16]byte
	_                              [24]byte
	sharedMemPerBlock              uint64
	_                              [4]byte
	warpSize                       int32
	_                              [76]byte
	multiProcessorCount            int32
	_                              [4]byte
	integrated                     int32
	_                              [224]byte
	maxThreadsPerMultiProcessor    int32
	_                              [24]byte
	managedMemory                  int32
	_                              [52]byte
	directManagedMemAccessFromHost int32
	_                              [448]byte
	gcnArchName                    [256]byte // such as "gfx90a:sramecc+:xnack-"
	_                              [56]byte
}

func (d *Driver) hipCard(index int) (Card, error) {
	var (
		p    hipProperties
		rate int32
	)
	err := cmp.Or(
		d.call(&d.Properties, uintptr(unsafe.Pointer(&p)), uintptr(index)),
		d.call(&d.DeviceAttribute, uintptr(unsafe.Pointer(&rate)), hipWallClockRate, uintptr(index)),
	)
	const usualRate, kernelWave = 100_000, 32
	target := strings.Split(goString(&p.gcnArchName[0]), ":")
	amd := AMDCard{
		Target: target[0], XNACK: slices.Contains(target, "xnack+"), Managed: p.managedMemory != 0,
		HostReaches: p.directManagedMemAccessFromHost != 0, TickNanoseconds: 1e6 / int(cmp.Or(rate, usualRate)),
	}
	return Card{
		Name: cmp.Or(goString(&p.name[0]), amd.Target), UUID: hipUUID(p.uuid),
		Wave: kernelWave, Wavefront: int(p.warpSize), Multiprocessors: int(p.multiProcessorCount),
		ResidentThreads: int(p.maxThreadsPerMultiProcessor), SharedBytes: int(p.sharedMemPerBlock),
		Integrated: p.integrated != 0, Unified: p.integrated != 0, PageFaults: amd.XNACK, AMD: amd, handle: uintptr(index),
	}, err
}

// hipUUID returns the name that ROCR_VISIBLE_DEVICES takes. All cards that have
// none, as most Radeons, say "XX".
func hipUUID(digits [16]byte) string {
	if slices.Contains(digits[:], 0) {
		return ""
	}
	return "GPU-" + string(digits[:])
}

// AllocFineGrained returns memory of an AMD card that stays coherent while kernels
// run, and its bytes if the host can address them. [Context.Free] undoes it.
func (c *Context) AllocFineGrained(size int64) (bytes []byte, _ launch.Pointer, _ error) {
	var first *byte
	if err := c.call(&c.driver.AllocWithFlags, uintptr(unsafe.Pointer(&first)), uintptr(size), hipFineGrained); err != nil {
		return nil, 0, err
	}
	if c.card.AMD.HostReaches {
		bytes = unsafe.Slice(first, size)
	}
	return bytes, launch.Pointer(uintptr(unsafe.Pointer(first))), nil
}

func (s *Stream) launchHIP(k Kernel, config *launchConfig, extra *parameterBuffer) error {
	extra.end = hipEndOfExtras
	grid := config.grid
	return s.call(&s.driver.Launch, k.handle, uintptr(grid[0]), uintptr(grid[1]), uintptr(grid[2]), uintptr(config.block[0]), 1, 1,
		uintptr(config.sharedBytes), s.handle, 0, uintptr(unsafe.Pointer(extra)))
}
