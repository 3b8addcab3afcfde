package dense

import (
	"encoding/json"
	"strings"

	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/backend/internal/gpu/ops"
	"github.com/heddle/heddle/tensor"
)

const weightsModule = "dense/weights"

// floats says how F32 elements become the weight of a product: FloatsParams in weights.cu.
type floats struct {
	Groups, Merged           int // in all, and in one matrix
	Rows, Channels           int // of a group
	RowStride, ChannelStride int
	Axes                     [2]filterShape
	Precision                precision
}

// A filterShape is an axis of a filter, whose taps a transposed convolution deals out to its phases.
type filterShape struct{ Size, Phases, Dilation, Step int }

var oneTap = filterShape{1, 1, 1, 1}

// taps counts those of a phase.
func (a filterShape) taps() int { return (a.Size-1)*a.Dilation/a.Step + 1 }

func (f *floats) phases() int   { return f.Axes[0].Phases * f.Axes[1].Phases }
func (f *floats) matrices() int { return f.Groups / f.Merged * f.phases() }
func (f *floats) width() int    { return f.Merged * f.Rows }
func (f *floats) pieces() int   { return launch.Blocks(f.Merged*f.Channels, pieceHalves) }
func (f *floats) allRows() int  { return f.matrices() * launch.RoundUp(f.width(), tileRows) }

func (f *floats) steps() int {
	return launch.Blocks(f.Axes[0].taps()*f.Axes[1].taps()*f.pieces()*int(f.Precision)*pieceHalves, stepColumns)
}

// The tiles come first, then the factors and then the norms.
func (f *floats) factorsAt() int { return f.allRows() * f.steps() * lineBytes }
func (f *floats) normsAt() int   { return f.factorsAt() + f.allRows()*floatBytes }
func (f *floats) bytes() int     { return f.normsAt() + f.allRows()*floatBytes }

func (f *floats) pack(b launch.Builder, x, packed launch.Pointer, matrices launch.Count) {
	axis := func(a filterShape) filterAxis {
		return filterAxis{ops.NewDivisor(a.taps()), ops.NewDivisor(a.Phases), ops.NewDivisor(a.Dilation), uint32(a.Step), uint32(a.Size)}
	}
	groupSize := f.Rows * f.Channels * f.Axes[0].Size * f.Axes[1].Size
	b.Launch(launch.Launch{
		Module: weightsModule, Kernel: "pack_floats", Grid: launch.Grid{f.allRows() / tileRows}, Threads: blockThreads,
		Bytes: int64(f.Groups*groupSize*floatBytes + f.bytes()),
		Params: floatsParams{
			X: x, Tiles: packed, Factors: packed.Add(f.factorsAt()), Matrices: matrices, Down: axis(f.Axes[0]), Across: axis(f.Axes[1]),
			Pieces: ops.NewDivisor(f.pieces()), Rows: ops.NewDivisor(f.Rows), Channels: ops.NewDivisor(f.Channels),
			Merged: uint32(f.Merged), TileCount: uint32(launch.Blocks(f.width(), tileRows)), TileSteps: uint32(f.steps()),
			GroupStride: uint32(groupSize), RowStride: uint32(f.RowStride), ChannelStride: uint32(f.ChannelStride),
			AllRows: uint32(f.allRows()), Split: launch.Flag(f.Precision == split),
		},
	})
}

// A layout's name is all that loading knows of it, so the name spells out the floats.
const layoutPrefix = "filters "

func (f *floats) packing(shape tensor.Shape) launch.Packing {
	text, _ := json.Marshal(f) // it has only numbers
	return launch.Packing{
		Name: layoutPrefix + string(text), Bytes: int64(f.bytes()), RowGroup: shape.Elements() / shape.RowLength(),
		Repack: func(b launch.Builder, staged, packed launch.Pointer, _, _ int) {
			f.pack(b, staged, packed, launch.Fixed(f.matrices()))
		},
	}
}

// Packing returns the layout of filters that [Packings] gave the name, or the zero value.
func Packing(name string, t tensor.Type, shape tensor.Shape) launch.Packing {
	var f floats
	text, ok := strings.CutPrefix(name, layoutPrefix)
	if !ok || json.Unmarshal([]byte(text), &f) != nil || t != tensor.F32 || f.Groups*f.Rows*f.Channels*f.Axes[0].Size*f.Axes[1].Size != shape.Elements() {
		return launch.Packing{}
	}
	return f.packing(shape)
}
