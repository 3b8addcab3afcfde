// Package isa chooses the instruction set that kernels use.
package isa

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/klauspost/cpuid/v2"
)

// A Level is a set of instructions that has its own kernels.
type Level int

// The levels. On one architecture, each includes those before it.
const (
	Generic Level = iota // portable Go
	AVX2                 // with FMA and F16C
	AVX512               // F, BW, DQ, VL and VNNI
)

var names = []string{Generic: "generic", AVX2: "avx2", AVX512: "avx512"}

// String returns the level's name as HEDDLE_CPU spells it.
func (l Level) String() string { return names[l] }

// Available returns the levels that this machine can run, slowest first.
func Available() []Level {
	levels := []Level{Generic}
	if !cpuid.CPU.Supports(cpuid.AVX2, cpuid.FMA3, cpuid.F16C) {
		return levels
	}
	levels = append(levels, AVX2)
	if cpuid.CPU.Supports(cpuid.AVX512F, cpuid.AVX512BW, cpuid.AVX512DQ, cpuid.AVX512VL, cpuid.AVX512VNNI) {
		levels = append(levels, AVX512)
	}
	return levels
}

// Choose returns the best available level that HEDDLE_CPU allows.
func Choose() (Level, error) {
	levels := Available()
	if name := os.Getenv("HEDDLE_CPU"); name != "" {
		limit := Level(slices.Index(names, strings.ToLower(name)))
		if limit < 0 {
			return 0, fmt.Errorf("HEDDLE_CPU is %q, want one of %s", name, strings.Join(names, ", "))
		}
		levels = slices.DeleteFunc(levels, func(l Level) bool { return l > limit })
	}
	return slices.Max(levels), nil
}
