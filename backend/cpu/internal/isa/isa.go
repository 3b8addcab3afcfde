// Package isa chooses the instruction set that kernels use.
package isa

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/klauspost/cpuid/v2"
	"golang.org/x/sys/cpu"
)

// A Level is a set of instructions that has its own kernels.
type Level int

// The levels, slowest first for each architecture.
const (
	Generic    Level = iota // portable Go
	AVX2                    // with FMA and F16C
	AVXVNNI                 // AVX2 with the 256-bit dot product of Intel's desktop chips
	AVX512                  // F, BW, DQ, VL and VNNI
	AMX                     // AVX512 with BF16, VBMI and the tiles
	AMXPrefill              // AMX, with faster products whose bits depend on the batch; only by name
	NEON                    // every arm64
	SDOT                    // with the dot product of Armv8.2
	I8MM                    // with that and the matrix product of Armv8.6
)

var names = []string{"generic", "avx2", "avxvnni", "avx512", "amx", "amx-prefill", "neon", "sdot", "i8mm"}

// String returns the level's name as HEDDLE_CPU spells it.
func (l Level) String() string { return names[l] }

// Available returns the levels that this machine can run, slowest first. It leaves
// out AMXPrefill, which runs wherever AMX does.
func Available() []Level { return available(func(Level) bool { return true }) }

// available is Available among the wanted levels. It asks the system for the tiles
// only if AMX is one of them, because the permission changes the whole process.
func available(wanted func(Level) bool) (levels []Level) {
	has := cpuid.CPU.Supports
	avx2 := runtime.GOARCH == "amd64" && has(cpuid.AVX2, cpuid.FMA3, cpuid.F16C)
	avx512 := avx2 && has(cpuid.AVX512F, cpuid.AVX512BW, cpuid.AVX512DQ, cpuid.AVX512VL, cpuid.AVX512VNNI)
	neon := runtime.GOARCH == "arm64"
	for level, usable := range []bool{
		Generic: true,
		AVX2:    avx2,
		AVXVNNI: avx2 && has(cpuid.AVXVNNI),
		AVX512:  avx512,
		AMX:     avx512 && has(cpuid.AVX512BF16, cpuid.AVX512VBMI, cpuid.AMXTILE, cpuid.AMXBF16),
		NEON:    neon,
		SDOT:    neon && cpu.ARM64.HasASIMDDP,
		I8MM:    neon && cpu.ARM64.HasASIMDDP && cpu.ARM64.HasI8MM,
	} {
		if l := Level(level); usable && wanted(l) && (l != AMX || tilesPermitted()) {
			levels = append(levels, l)
		}
	}
	return levels
}

// Choose returns the best available level that HEDDLE_CPU allows. A level of
// another architecture caps nothing, so that one setting suits a mixed fleet.
func Choose() (Level, error) {
	name := os.Getenv("HEDDLE_CPU")
	if name == "" {
		return slices.Max(Available()), nil
	}
	limit := Level(slices.Index(names, strings.ToLower(name)))
	if limit < 0 {
		return 0, fmt.Errorf("HEDDLE_CPU is %q, want one of %s", name, strings.Join(names, ", "))
	}
	best := slices.Max(available(func(l Level) bool { return l <= limit || limit != Generic && l.Arm() != limit.Arm() }))
	if best == AMX && limit == AMXPrefill {
		return limit, nil
	}
	return best, nil
}

// Arm reports whether l is a level of arm64.
func (l Level) Arm() bool { return l >= NEON }

// Tiles reports whether l has the tiles of AMX.
func (l Level) Tiles() bool { return l == AMX || l == AMXPrefill }
