package vec

import (
	"testing"
	"unsafe"

	"github.com/heddle/heddle/backend/cpu/internal/guard"
	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/tensor"
)

// A fence hands out zeroed operands of exactly the size asked for, against a guard page.
type fence struct {
	atStart bool
	memory  [][]byte
	next    int
}

func newFence(t *testing.T, atStart bool) *fence {
	const operands, size = 6, 64 << 10
	f, allocate := &fence{atStart: atStart}, guard.Make[byte]
	if atStart {
		allocate = guard.MakeAtStart[byte]
	}
	for range operands {
		f.memory = append(f.memory, allocate(t, size))
	}
	return f
}

func (f *fence) bytes(n int) []byte {
	f.next = (f.next + 1) % len(f.memory)
	memory := f.memory[f.next][:n:n]
	if !f.atStart {
		memory = f.memory[f.next][len(f.memory[f.next])-n:]
	}
	clear(memory) // wild angles would bypass the assembly's sine
	return memory
}

func (f *fence) floats(n int) []float32 { return view.As[float32](f.bytes(4 * n)) }

func (f *fence) matrix(rows, columns int) Matrix { return Matrix{f.floats(rows * columns), columns} }

func (f *fence) rounded(rows, columns int) Rounded {
	return Rounded{view.As[uint16](f.bytes(2 * rows * columns)), columns}
}

func (f *fence) pixels(side, channels int) Pixels {
	return Pixels{f.floats(side * side * channels), side * channels, channels}
}

// The generator installs every function that it emits in Kernels, so a new one
// fails this test until it is called here. A stray access ends the test binary.
func TestEveryKernelKeepsToItsOperands(t *testing.T) {
	const longest = 83 // is past four of the widest vectors and one more
	for _, level := range isa.Available() {
		t.Run(level.String(), func(t *testing.T) {
			k, fences := *New(level), []*fence{newFence(t, false), newFence(t, true)}
			guard.Watch(t, &k)
			for _, f := range fences {
				for n := 1; n <= longest; n++ {
					f.tryRows(&k, n)
					f.tryBlocks(&k, n)
				}
				f.tryProducts(&k)
				f.tryRounded(&k)
				f.tryStrips(&k)
			}
		})
	}
}

func (f *fence) tryRows(k *Kernels, n int) {
	x := func() []float32 { return f.floats(n) }
	for function := range op.NumFuncs {
		for typ, table := range map[tensor.Type]*functions{tensor.F32: &k.floats, tensor.I32: &k.ints} {
			if table.unary[function] != nil || table.binary[function] != nil || function == op.Where {
				k.Map(function, typ, x(), x(), x(), x())
			}
		}
	}
	k.Fill(x(), 1)
	indices := view.As[int32](f.bytes(4 * n))
	indices[n/2] = -1
	k.Pick(x(), x(), indices)
	k.Min(x())
	k.Dot(x(), x())
	k.Softmax(x(), x())
	k.RMSNorm(x(), x(), x(), 1)
	k.LayerNorm(x(), x(), x(), x(), 1)
	k.Mix(x(), x(), x(), 1, 1)
	k.GateClamped(x(), x(), x())
	k.Narrow(view.As[uint16](f.bytes(2*RoundUp(n, k.PanelWidth))), x())
	for _, halves := range []bool{false, true} {
		k.Rotate(f.floats(2*n), f.floats(2*n), f.floats(2*n), halves)
	}
}

func (f *fence) tryBlocks(k *Kernels, n int) {
	const rows = square + 1
	k.Copy(f.matrix(rows, n), f.matrix(rows, n), rows, n)
	for _, function := range []op.Func{op.Add, op.Mul} {
		k.BinaryBlock(function, f.matrix(rows, n), f.matrix(rows, n), f.matrix(rows, n), rows, n)
	}
	k.ScaleRows(f.matrix(rows, n), f.matrix(rows, n), f.floats(rows), n)
	k.Round(f.rounded(rows, n), f.matrix(rows, n), rows, n, 1)
	k.Transpose(f.matrix(n, rows), f.matrix(rows, n), rows, n)
	k.Delta(f.floats(rows*n), f.floats(n), f.floats(rows), f.floats(rows), 1, 1, 1)
	k.Scan(f.floats(rows*n), f.floats(n), f.floats(n), f.floats(rows), f.floats(rows), 1, 1, 1)
	k.Widen(f.floats(rows*k.PanelWidth), view.As[uint16](f.bytes(2*rows*k.PanelWidth)))
	k.Finish(f.matrix(rows, n), f.matrix(rows, n), f.matrix(rows, n), rows, f.floats(n), f.floats(n), 0)
	for kind := range windowKinds {
		k.Slide(f.floats(2*n), 2, &Window{kind, 3, 2, n, f.pixels(3, n), n, f.matrix(3, 2*n)})
	}
	k.TransformInputs(f.pixels(6, n), f.pixels(6, n), 6, n)
	k.TransformOutputs(f.pixels(4, n), Pixels{f.floats(4 * 6 * n), 6 * n, n}, 4, n)
	for _, w := range []Winograd{2, 4} {
		k.TransformInput(w, f.matrix(w.Side()*w.Side(), n), f.pixels(w.Side(), n), n)
		k.TransformOutput(w, f.pixels(int(w), n), f.matrix(w.Side()*w.Side(), n), n)
	}
}

func (f *fence) tryProducts(k *Kernels) {
	for format := range formats {
		for _, depth := range []int{1, 4, 15} {
			rows, stride := macroKernelGroups*k.TileRows, InterleavedStride(depth)
			k.MultiplyDeep(&Product{
				C: f.matrix(rows, k.PanelWidth), A: Matrix{f.floats(k.interleavedSize(rows, depth, stride)), stride},
				B:    Panels{f.bytes(depth * k.PanelWidth * format.Bytes()), format, depth},
				Rows: rows, Panels: 1, Runs: make([]Run, 1), Accumulate: depth > 1, Interleaved: true,
			}, depth)
		}
		for rows := 1; rows <= maxTileRows; rows++ {
			for _, panels := range []int{1, 2, 4} {
				for _, depth := range []int{1, 4, 9} {
					runs := view.As[Run](f.bytes(int(unsafe.Sizeof(Run{}))))
					runs[0] = Run{Depth: depth}
					k.Multiply(&Product{
						C: f.matrix(rows, panels*k.PanelWidth), A: f.matrix(rows, depth),
						B:    Panels{f.bytes(panels * depth * k.PanelWidth * format.Bytes()), format, depth},
						Rows: rows, Panels: panels, Runs: runs, Accumulate: depth > 1,
					})
				}
			}
		}
	}
}

func (f *fence) tryStrips(k *Kernels) {
	for n := 1; n <= StripSide; n++ {
		k.quantizeBlock(view.As[int32](f.bytes(4*n)), f.floats(n))
	}
	const strips, panel = 2, StripSide * StripSide
	for by := range scalings {
		k.Dequantize(f.floats(strips*panel+StripSide), view.As[Strip](f.bytes(strips*StripBytes)), by, 1<<30)
		k.dequantize[by](&f.floats(panel)[0], &f.bytes(StripBytes)[0], &f.floats(StripSide)[0], 1, StripSide*k.PanelWidth, panel, 0)
	}
}

func (f *fence) tryRounded(k *Kernels) {
	const depth = 2 * TileDepth
	paired := depth * k.PanelWidth * Paired.Bytes()
	for format := range formats {
		for first := range 2 {
			k.Pair(f.bytes(paired), first, f.bytes((depth-first)*k.PanelWidth*format.Bytes()), format, depth-first, 1<<30)
		}
	}
	for rows := 1; rows <= 2*GroupRows+1; rows++ {
		k.MultiplyRounded(&RoundedProduct{f.matrix(rows, 2*k.PanelWidth), f.rounded(rows, depth), Panels{f.bytes(2 * paired), Paired, depth}, rows, 2, depth})
	}
	k.WeighScores(f.matrix(3, depth), f.matrix(3, 2), 3, view.As[uint32](f.bytes(4*depth/TileDepth)))
}
