package hip

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/gpu"
	"github.com/heddle/heddle/backend/internal/gpu/amd"
	"github.com/heddle/heddle/backend/internal/gpu/kernels"
)

// Options configures a device. The zero value opens the first card.
type Options struct {
	// Index chooses among the cards that ROCR_VISIBLE_DEVICES and
	// HIP_VISIBLE_DEVICES leave visible.
	Index int

	// Managed offers [backend.Managed] memory, whose pages move on demand only if
	// the card runs with XNACK. It is kept within what the card could hold at once
	// unless Oversubscribe is set too.
	Managed, Oversubscribe bool

	// Portable leaves the matrix cores unused.
	Portable bool

	// NoBLAS and NoRCCL keep hipBLAS and RCCL from being loaded.
	NoBLAS, NoRCCL bool

	// Logger, if set, is told when kernels are compiled, and when those for the
	// matrix cores fail their check and give way to portable ones.
	Logger *slog.Logger
}

// minBLASOperations is the smallest product that could repay loading hipBLAS.
const minBLASOperations = 1 << 27

// Count returns the number of cards, or an error that says why there is none.
func Count() (int, error) {
	r, err := findROCm()
	if err != nil {
		return 0, err
	}
	return r.cards()
}

// Open opens a card; options may be nil. An error says why the card cannot be had: ROCm
// is missing or too old for it, there is no such card, or a kernel fails its check.
//
// The device is a [backend.Teamer], and its executables implement [backend.Profiler].
func Open(options *Options) (backend.Device, error) {
	o := cmp.Or(options, &Options{})
	config := gpu.Config{
		Name: "hip:" + strconv.Itoa(o.Index), Managed: o.Managed, Oversubscribe: o.Oversubscribe,
		Logger: cmp.Or(o.Logger, slog.New(slog.DiscardHandler)),
	}
	compiler, err := configure(&config, o)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", config.Name, err)
	}
	return amd.Open(config, o.Portable, compiler.Compile)
}

func configure(config *gpu.Config, o *Options) (*amd.Compiler, error) {
	r, err := findROCm()
	if err != nil {
		return nil, err
	}
	count, err := r.cards()
	if err != nil {
		return nil, err
	}
	if o.Index < 0 || o.Index >= count {
		return nil, fmt.Errorf("there is no such card: this process sees %d", count)
	}
	config.Driver = r.runtime
	if config.Card, err = r.runtime.Card(o.Index); err != nil {
		return nil, err
	}
	if !o.NoBLAS {
		config.BLAS, config.MinBLASOperations = []string{r.library("libhipblas.so", hipBLASOf[r.major])}, minBLASOperations
	}
	if !o.NoRCCL {
		config.Collectives = r.library("librccl.so", 1)
	}

	compiler := &amd.Compiler{Library: r.library("libhiprtc.so", r.major), Build: r.runtime.Build, Sources: kernels.Sources(), Logger: config.Logger}
	if folder, err := os.UserCacheDir(); err == nil {
		compiler.Cache = filepath.Join(folder, "heddle", "hip")
	}
	return compiler, nil
}
