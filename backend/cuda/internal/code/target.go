package code

import (
	"strings"

	"github.com/heddle/heddle/backend/internal/gpu/kernels"
	"github.com/heddle/heddle/tensor"
)

// Compiler is the release of nvcc that builds the kernels. Its cubins load on
// every driver for CUDA 12, and a later one's would not.
const Compiler = "12.8"

// Dialect is the flag that names the kernels' language.
const Dialect = "-std=c++20"

// A Target is a kind of card that the kernels are compiled for.
type Target struct {
	Name    string
	Virtual string // the PTX that it is assembled from
	Arch    int    // GPU_ARCH of port.cuh
	Overlap bool   // a kernel can start before the one before it has ended
}

var (
	turing    = Target{"sm_75", "compute_75", 75, false}
	a100      = Target{"sm_80", "compute_80", 80, false}
	ampere    = Target{"sm_86", "compute_80", 80, false}
	orin      = Target{"sm_87", "compute_80", 80, false}
	hopper    = Target{"sm_90a", "compute_90a", 90, true}
	b200      = Target{"sm_100", "compute_90", 80, true}
	blackwell = Target{"sm_120", "compute_90", 80, true}

	// PTX is compiled by the driver, for a card that has no cubin.
	PTX = ampere.PTX()

	// Targets lists all that is embedded, in the order of a module's file.
	Targets = []Target{hopper, ampere, orin, a100, turing, blackwell, b200, PTX}

	// Extras are built only on request, to try those generations' code on another card.
	Extras = []Target{turing.PTX(), blackwell.PTX()}
)

// For returns the best target for a compute capability from 7.5 on. A cubin runs on
// later cards of its major version, unless its name ends in "a" or they are Jetsons.
// For Ada, the assembler would make the instructions of sm_86 again.
func For(capability int) Target {
	switch capability {
	case 75:
		return turing
	case 80:
		return a100
	case 86, 89:
		return ampere
	case 87:
		return orin
	case 90:
		return hopper
	case 100, 103:
		return b200
	case 120, 121:
		return blackwell
	}
	return PTX
}

// PTX returns the target that this one is assembled from.
func (t Target) PTX() Target {
	t.Name = t.Virtual
	return t
}

// IsPTX reports whether the driver has yet to compile the target.
func (t Target) IsPTX() bool { return strings.HasPrefix(t.Name, "compute") }

// Flags returns what has nvcc make the target from a source.
func (t Target) Flags() []string {
	output := "-cubin"
	if t.IsPTX() {
		output = "-ptx"
	}
	return []string{Dialect, output, "-gencode=arch=" + t.Virtual + ",code=" + t.Name}
}

// Source returns what a module is built from today, and its hash. The types are
// as in [kernels.Unit.KeepTypes].
func (t Target) Source(module string, types ...tensor.Type) (unit kernels.Unit, hash string, err error) {
	unit, err = kernels.Sources().Unit(module+".cu", "cuda")
	unit.KeepTypes(types)
	return unit, unit.Hash(append(t.Flags(), Compiler)...), err
}
