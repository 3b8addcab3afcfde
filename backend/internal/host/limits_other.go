//go:build !linux

package host

import (
	"cmp"
	"runtime"

	"github.com/klauspost/cpuid/v2"
)

func physicalCores() int { return cmp.Or(cpuid.CPU.PhysicalCores, runtime.NumCPU()) }
