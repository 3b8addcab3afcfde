// Package kernels assembles the Metal Shading Language that a device compiles.
package kernels

import (
	"embed"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

//go:embed *.h *.metal
var files embed.FS

var (
	// These are compiled for each type, in this order.
	weightsFiles = []string{"weights.metal", "experts.metal", "heads.metal"}

	gatings       = []string{op.GateSiLU: "SILU", op.GateGELUTanh: "GELU_TANH", op.GateClamped: "CLAMPED", op.GateReLU: "RELU"}
	reductions    = []string{op.ReduceSum: "SUM", op.ReduceMean: "MEAN", op.ReduceMax: "MAX", op.ReduceMin: "MIN", op.ReduceArgMax: "ARGMAX"}
	sampleColumns = []string{
		op.SampleTemperature: "TEMPERATURE", op.SampleTopK: "TOP_K", op.SampleTopP: "TOP_P", op.SampleMinP: "MIN_P",
		op.SampleDraw: "DRAW", op.SampleFinite: "FINITE", op.SampleSettings: "SETTINGS",
	}
	adjustColumns = []string{
		op.AdjustSource: "SOURCE", op.AdjustFirstEdit: "FIRST_EDIT", op.AdjustEdits: "EDITS", op.AdjustMask: "MASK", op.AdjustColumns: "COLUMNS",
	}
)

// A Library is a set of kernels that is compiled as one. The zero value holds
// all that do not read a packed weight.
type Library struct {
	ReadsWeights bool
	Type         tensor.Type
}

// ForWeights returns the library that reads packed weights of a type.
func ForWeights(t tensor.Type) Library { return Library{true, t} }

// Source returns the library's text. Without matrixCores, tiles do not use simdgroup_matrix.
func (l Library) Source(matrixCores bool) string {
	var text strings.Builder
	define := func(name string, value int) { fmt.Fprintf(&text, "#define %s %d\n", name, value) }
	define("MATRIX_CORES", Flag[int](matrixCores))
	for f := range op.NumFuncs {
		define("FUNC_"+f.String(), int(f))
	}
	for kind, name := range reductions {
		define("REDUCE_"+name, kind)
	}
	for column, name := range sampleColumns {
		define("SAMPLE_"+name, column)
	}
	for column, name := range adjustColumns {
		define("ADJUST_"+name, column)
	}
	for gating, name := range gatings {
		define("GATE_"+name, gating)
	}
	fmt.Fprintf(&text, "#define CLAMPED_SLOPE %ff\n#define CLAMPED_LIMIT %ff\n", op.ClampedSlope, float32(op.ClampedLimit))
	describeWeights(&text, l.Type)

	names := weightsFiles
	if !l.ReadsWeights {
		names, _ = fs.Glob(files, "*.metal") // the pattern is valid
		names = slices.DeleteFunc(names, func(name string) bool { return slices.Contains(weightsFiles, name) })
		names = append([]string{"cache.h", "attention.h"}, names...)
	}
	for _, name := range append([]string{"common.h", "functions.h", "tile.h", "choices.h"}, names...) {
		source, _ := files.ReadFile(name) // it is embedded
		fmt.Fprintf(&text, "#line 1 %q\n%s", name, source)
	}
	return text.String()
}

// Flag returns a condition as kernels take it.
func Flag[N int | int32](condition bool) N {
	if condition {
		return 1
	}
	return 0
}
