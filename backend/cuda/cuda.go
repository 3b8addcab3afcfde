package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"strconv"
	"sync"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cuda/internal/code"
	"github.com/heddle/heddle/backend/internal/gpu"
	"github.com/heddle/heddle/backend/internal/gpu/driver"
)

// Options configures a device. The zero value opens the first card.
type Options struct {
	// Index chooses among the cards that CUDA_VISIBLE_DEVICES leaves visible.
	Index int

	// UUID, if set, chooses in place of Index: "GPU-…" for a card or "MIG-…" for an
	// instance on one, or as much of that as is unique.
	UUID string

	// Share, from 1 to Shares, confines the device to one of that many equal parts of
	// the card's multiprocessors. Parts run side by side, and have the card's memory
	// and its bandwidth in common. It needs no privileges, but driver 550 or later.
	Share, Shares int

	// Managed offers [backend.Managed] memory. It is kept within what the card could
	// hold at once unless Oversubscribe is set too, with which a card may thrash or hang.
	Managed, Oversubscribe bool

	// PTX has the driver compile the portable kernels, even for a card that has
	// its own, unless that is a Turing card, for which there are none. Setting
	// CUDA_FORCE_PTX_JIT=1 in the environment does the same.
	PTX bool

	// As names another generation, such as "sm_89", whose code, choices and limit of shared
	// memory the card is to use. It is for testing. The default is $HEDDLE_CUDA_AS.
	As string

	// NoBLAS keeps cuBLAS from being loaded. It is chosen by timing it, so with
	// it the last bits of a result can differ from one process to the next.
	NoBLAS bool

	// NoNCCL keeps NCCL, if it is installed, from serving large sums between cards.
	NoNCCL bool

	// Logger, if set, is told whether cuBLAS was found, when it fails, and when
	// cards that are split cannot reach each other.
	Logger *slog.Logger
}

const (
	kernelsVariable = "HEDDLE_CUDA_KERNELS"

	// overlapVersion is the first whose graphs keep programmatic dependent launches.
	overlapVersion driver.Version = 12030

	// minBLASOperations is the smallest product for which cuBLAS is tried. Loading
	// it takes most of a second, and a smaller product is over in a few
	// microseconds whoever does it.
	minBLASOperations = 1 << 27
)

// Count returns the number of cards, or an error that says why there is none.
func Count() (int, error) {
	cuda, err := load()
	if err != nil {
		return 0, err
	}
	return cuda.Cards()
}

// Open opens a card; options may be nil. An error says why the card cannot be had:
// there is no driver, the driver or the card is too old, there is no such card,
// or it is of a kind that heddle has not been tested on and a kernel fails its check.
//
// The device's executables implement [backend.Profiler]. The device is a
// [backend.Teamer], and a [backend.Monitor] where NVML loads.
func Open(options *Options) (backend.Device, error) {
	o := cmp.Or(options, &Options{})
	config, err := configure(o)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", o.name(cmp.Or(o.UUID, strconv.Itoa(o.Index))), err)
	}
	// A folder of experiments seldom has all the kernels that the check needs.
	if config.Features[0] != testedTarget && os.Getenv(kernelsVariable) == "" {
		return openChecked(config)
	}
	device, err := gpu.Open(config)
	if err != nil {
		return nil, err
	}
	return device, nil
}

func load() (*driver.Driver, error) {
	if runtime.GOOS != "linux" && runtime.GOOS != "windows" {
		return nil, fmt.Errorf("there is no NVIDIA driver for %s", runtime.GOOS)
	}
	return driver.Load(driver.CUDALibrary)
}

func configure(o *Options) (config gpu.Config, err error) {
	share := driver.Share{Index: o.Share - 1, Of: o.Shares}
	if (o.Share != 0 || o.Shares != 0) && (o.Share < 1 || o.Share > o.Shares) {
		return config, errors.New("shares are numbered from 1 to their number")
	}
	cuda, err := load()
	if err != nil {
		return config, err
	}
	index, card, err := find(cuda, o)
	if err != nil {
		return config, err
	}
	if o.Managed && !card.PageFaults {
		// The host would crash on touching such memory while any kernel runs.
		return config, errors.New("managed memory needs a card and a system that can page-fault, and these cannot")
	}
	// Under this variable NVIDIA's libraries would take minutes to compile all of themselves.
	noCubins := os.Getenv("CUDA_FORCE_PTX_JIT") == "1"
	as := cmp.Or(o.As, os.Getenv("HEDDLE_CUDA_AS"))
	target, err := choose(card, cuda.Version, o.PTX || noCubins, as)
	if err != nil {
		return config, err
	}
	card.SharedBytes = target.sharedBytes
	files := code.Embedded()
	if folder := os.Getenv(kernelsVariable); folder != "" {
		files = os.DirFS(folder)
	}
	config = gpu.Config{
		Name:          o.name(strconv.Itoa(index)),
		Share:         share,
		Managed:       o.Managed,
		Oversubscribe: o.Oversubscribe,
		Coherence:     backend.InHost,
		Telemetry:     func() (backend.Telemetry, error) { return telemetry(card.UUID) },
		Driver:        cuda,
		Card:          card,
		Features:      []string{target.Name, "cuda-" + cuda.Version.String()},
		Arch:          target.Arch,
		HalfSums:      target.halfSums,
		Overlap:       target.Overlap && cuda.Version >= overlapVersion,
		Logger:        o.Logger,
		Image:         func(module string) ([]byte, error) { return target.Read(files, module) },
	}
	if card.Unified {
		config.Coherence = backend.Unified
	}
	if config.Overlap {
		config.Features = append(config.Features, "dependent-launch")
	}
	if config.HalfSums {
		config.Features = append(config.Features, "f16-sums")
	}
	if as != "" {
		config.Features = append(config.Features, "as-"+as)
	}
	if !o.NoBLAS && !noCubins {
		config.BLAS, config.MinBLASOperations = driver.CUBLASLibraries, minBLASOperations
	}
	if !o.NoNCCL && !noCubins {
		config.Collectives = driver.NCCLLibrary
	}
	return config, nil
}

var loadNVML = sync.OnceValues(func() (*driver.NVML, error) { return driver.LoadNVML(driver.NVMLLibrary) })

func telemetry(uuid string) (backend.Telemetry, error) {
	nvml, err := loadNVML()
	if err != nil {
		return backend.Telemetry{}, fmt.Errorf("NVML is unavailable: %w", err)
	}
	return nvml.Read(uuid)
}
