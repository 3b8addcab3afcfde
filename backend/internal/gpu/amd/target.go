package amd

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/heddle/heddle/backend/internal/gpu/driver"
)

// Cores names a matrix instruction, as kernels/amd/core.cuh does.
type Cores string

// The instructions.
const (
	NoCores Cores = "NONE"
	MFMA    Cores = "MFMA"
	WMMA11  Cores = "WMMA11"
	WMMA12  Cores = "WMMA12"
)

// A Target is what kernels are compiled for.
type Target struct {
	Name            string // such as "gfx90a"
	Wavefront       int
	Cores           Cores
	TickNanoseconds int
}

// chips holds the first HIP whose compiler is known to take each target. That is
// checked beforehand because the compiler crashes on one that it does not know.
var chips = map[string]struct {
	cores Cores
	since driver.Version
}{
	"gfx906": {NoCores, 6000}, "gfx908": {MFMA, 6000}, "gfx90a": {MFMA, 6000}, "gfx942": {MFMA, 6000}, "gfx950": {MFMA, 7000},
	"gfx1030": {NoCores, 6000}, "gfx1031": {NoCores, 6000}, "gfx1032": {NoCores, 6000}, "gfx1033": {NoCores, 6000},
	"gfx1034": {NoCores, 6000}, "gfx1035": {NoCores, 6000}, "gfx1036": {NoCores, 6000},
	"gfx1100": {WMMA11, 6000}, "gfx1101": {WMMA11, 6000}, "gfx1102": {WMMA11, 6000}, "gfx1103": {WMMA11, 6000},
	"gfx1150": {WMMA11, 6030}, "gfx1151": {WMMA11, 6030}, "gfx1152": {WMMA11, 6030}, "gfx1153": {WMMA11, 7000},
	"gfx1200": {WMMA12, 6030}, "gfx1201": {WMMA12, 6030},
}

// TargetNames returns the targets that there are kernels for.
func TargetNames() []string { return slices.Sorted(maps.Keys(chips)) }

// TargetOf returns a card's target, or why this version of HIP cannot compile for it.
func TargetOf(card driver.Card, version driver.Version) (Target, error) {
	name := card.AMD.Target
	chip, known := chips[name]
	if !known {
		return Target{}, fmt.Errorf("the %s is a %s, and there are kernels only for %s", card.Name, name, strings.Join(TargetNames(), ", "))
	}
	if version < chip.since {
		return Target{}, fmt.Errorf("ROCm %v is too old for the %s: a %s needs %v", version, card.Name, name, chip.since)
	}
	return Target{name, card.Wavefront, chip.cores, card.AMD.TickNanoseconds}, nil
}

// Macros returns the compiler's options that describe the target to the kernels.
func (t Target) Macros() []string {
	return []string{
		fmt.Sprint("-DAMD_WAVE=", t.Wavefront), "-DAMD_CORES=CORES_" + string(t.Cores), fmt.Sprint("-DAMD_TICK_NANOSECONDS=", t.TickNanoseconds),
	}
}
