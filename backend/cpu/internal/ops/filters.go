package ops

import (
	"fmt"

	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/tensor"
)

// Filters describes how a convolution's filters are packed.
//
// Depthwise ones become [taps][channels], and a single one [taps][inputs]. Others become panels whose depth is
// [taps][inputs], in units that each hold a group, or productColumns filters if
// there is only one. With Winograd's method a unit goes on with such panels, of
// depth [triples][inputs], for each position; the plain ones serve tiles that are not finite.
// Rounded filters have [vec.Paired] panels, in which two elements take a float32's room.
type Filters struct {
	k                             *vec.Kernels
	outputs, inputs, taps, groups int  // inputs of a group
	signal                        bool // the filters are one row high
	winograd                      vec.Winograd
	rounded                       bool
}

const filterLayout = "filters groups=%d winograd=%d rounded=%t"

// FilterLayout returns the weight that holds a node's filters, if there is one, and
// the layout to load it in.
func FilterLayout(b *step.Builder, n *op.Node) (weight *op.Value, layout string) {
	switch o := n.Op.(type) {
	case fuse.ConvBlock:
		if o.Filters.Source != nil {
			f := chooseFilters(b, o)
			return o.Filters, fmt.Sprintf(filterLayout, f.groups, f.winograd, f.rounded)
		}
	case op.ShortConv:
		if w := n.In[2]; w.Source != nil {
			return w, fmt.Sprintf(filterLayout, w.Shape[0], 0, false)
		}
	}
	return nil, ""
}

// NewFilters returns the packing for a layout from [FilterLayout], or nil for any other.
func NewFilters(layout string, t tensor.Type, shape tensor.Shape, level isa.Level) *Filters {
	var groups int
	var w vec.Winograd
	var rounded bool
	if len(shape) == 2 {
		shape = shortFilters(shape)
	}
	if _, err := fmt.Sscanf(layout, filterLayout, &groups, &w, &rounded); err != nil || t != tensor.F32 || len(shape) != 4 || shape.Elements() == 0 {
		return nil
	}
	tiles := (w == 2 || w == 4) && shape[2] == 3 && shape[3] == 3 || w == signalTile && shape[2] == 1
	if groups < 1 || shape[0]%groups != 0 || w != 0 && (!tiles || groups != 1 || rounded) {
		return nil
	}
	f := newFilters(vec.New(level), shape, groups)
	f.winograd, f.rounded = w, rounded && f.inPanels()
	return f
}

// chooseFilters returns the packing, and so the method, for a block's filters.
func chooseFilters(b *step.Builder, o fuse.ConvBlock) *Filters {
	f, stored := newFilters(vec.New(b.ISA), o.Filters.Shape, o.Groups), tensor.F32
	if o.Filters.Source != nil && derive.Narrow(o.Filters.Source) {
		stored = tensor.F16
	}
	if f.rounded = b.Rounds(stored) && f.inPanels() && f.depth() >= vec.TileDepth; !f.rounded {
		f.winograd = chooseWinograd(o)
	}
	return f
}

// shortFilters returns the shape of a short convolution's weight as depthwise filters.
func shortFilters(weight tensor.Shape) tensor.Shape { return tensor.Shape{weight[0], 1, 1, weight[1]} }

func newFilters(k *vec.Kernels, shape tensor.Shape, groups int) *Filters {
	return &Filters{k: k, outputs: shape[0], inputs: shape[1], taps: shape[2] * shape[3], groups: groups, signal: shape[2] == 1}
}

func (f *Filters) depthwise() bool { return f.inputs == 1 && f.groups == f.outputs }
func (f *Filters) single() bool    { return f.outputs == 1 }
func (f *Filters) inPanels() bool  { return !f.depthwise() && !f.single() }
func (f *Filters) depth() int      { return f.taps * f.inputs }

// positions returns how many products Winograd's method has.
func (f *Filters) positions() int {
	if f.signal {
		return f.winograd.Side()
	}
	return f.winograd.Side() * f.winograd.Side()
}

// transformedTaps returns how many taps are transformed together: a triple, or a square of them.
func (f *Filters) transformedTaps() int {
	if f.signal {
		return 3
	}
	return f.taps
}

func (f *Filters) positionDepth() int { return step.Ceil(f.taps, f.transformedTaps()) * f.inputs }

// columnElements returns the room of a filter in a panel.
func (f *Filters) columnElements() int { return panelDepth(f.depth(), f.rounded) }

func (f *Filters) unitFilters() int {
	switch {
	case f.depthwise():
		return f.outputs
	case f.groups == 1:
		return min(f.outputs, productColumns)
	}
	return f.outputs / f.groups
}

// unitColumns is unitFilters in whole panels.
func (f *Filters) unitColumns() int { return vec.RoundUp(f.unitFilters(), f.k.PanelWidth) }

func (f *Filters) unitElements() int {
	if f.winograd == 0 {
		return f.unitColumns() * f.columnElements()
	}
	return f.unitColumns() * (f.depth() + f.positions()*f.positionDepth())
}

// Units returns the number of units, and the bytes of one before and after packing.
func (f *Filters) Units() (units, in, out int) {
	return step.Ceil(f.outputs, f.unitFilters()), 4 * f.unitFilters() * f.depth(), 4 * f.unitElements()
}

// Packer returns a function that packs a unit into zeroed memory.
func (f *Filters) Packer() func(out, in []byte) {
	exact := make([]float32, f.exactElements())
	return func(out, in []byte) {
		unit, filters := view.As[float32](out), view.As[float32](in)
		if f.pack(unit, filters, exact); f.winograd != 0 {
			f.packPositions(unit[f.unitColumns()*f.depth():], filters)
		}
	}
}

// exactElements returns the size of the panel that filters pass through before they are rounded.
func (f *Filters) exactElements() int {
	if !f.rounded {
		return 0
	}
	return f.k.PanelWidth * f.depth()
}

func (f *Filters) pack(unit, filters, exact []float32) {
	if !f.rounded {
		f.packExact(unit, filters)
		return
	}
	for first := 0; first < len(filters); first += len(exact) {
		f.packExact(exact, filters[first:min(first+len(exact), len(filters))])
		f.k.Pair(view.Bytes(unit[first/f.depth()*f.columnElements():]), 0, view.Bytes(exact), vec.F32, f.depth(), 0)
	}
}

func (f *Filters) packExact(unit, filters []float32) {
	count, width := len(filters)/f.depth(), f.k.PanelWidth
	switch {
	case f.depthwise():
		f.k.Transpose(matrix(unit, count), matrix(filters, f.taps), count, f.taps)
	case f.single():
		f.k.Transpose(matrix(unit, f.inputs), matrix(filters, f.taps), f.inputs, f.taps)
	case f.taps == 1:
		packTransposed(f.k, unit, matrix(filters, f.inputs), count, f.inputs)
	default:
		for panel := range step.Ceil(count, width) {
			dst, own := rowOf(unit, panel, f.depth()*width), part(panel, count, width)
			clear(dst)
			for input := range f.inputs {
				src := matrix(filters, f.depth()).From(own.lo, input*f.taps)
				f.k.Transpose(matrix(dst[input*width:], f.inputs*width), src, own.len(), f.taps)
			}
		}
	}
}

func (f *Filters) packPositions(positions, filters []float32) {
	count, width, depth, transform := len(filters)/f.depth(), f.k.PanelWidth, f.positionDepth(), f.winograd.FilterTransform()
	if f.signal {
		transform = f.winograd.SignalFilterTransform()
	}
	// Positions lie a power of two apart, so they are filled a row of a panel at a time.
	row, taps := matrix(make([]float32, f.positions()*width), width), make([]float32, f.transformedTaps())
	for panel := range step.Ceil(count, width) {
		own := part(panel, count, width)
		for i := range depth {
			for filter := own.lo; filter < own.hi; filter++ {
				clear(taps[copy(taps, rowOf(filters, filter*f.inputs+i%f.inputs, f.taps)[i/f.inputs*len(taps):]):])
				transform(row.Data[filter-own.lo:], width, taps)
			}
			f.k.Copy(matrix(positions[(panel*depth+i)*width:], f.unitColumns()*depth), row, f.positions(), own.len())
		}
	}
}

// packedFilters returns a block's filters, and adds the step that packs them for
// each run unless they are a weight.
func (b builder) packedFilters(f *Filters, v *op.Value) []float32 {
	filters := b.floats(v)
	if v.Source != nil {
		return filters
	}
	units, _, _ := f.Units()
	packed, exact := b.scratch(units*f.unitElements()), b.workerScratch(f.exactElements())
	b.name += " packing"
	b.eachRow(func([]int) int { return units }, f.unitElements(), func(worker, unit int) {
		own := part(unit, f.outputs, f.unitFilters())
		f.pack(rowOf(packed, unit, f.unitElements()), filters[own.lo*f.depth():own.hi*f.depth()], exact[worker])
	})
	return packed
}
