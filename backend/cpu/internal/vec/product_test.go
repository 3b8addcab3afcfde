package vec

import (
	"math"
	"slices"
	"testing"

	"github.com/x448/float16"

	"github.com/heddle/heddle/backend/cpu/internal/guard"
	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/backend/cpu/internal/matrix"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/tensor"
)

// encode returns x in a format, and rounds x to match.
func encode(t testing.TB, f Format, x []float32) []byte {
	if f == F32 {
		return view.Bytes(x)
	}
	halves := guard.Make[uint16](t, len(x))
	for i, e := range x {
		if f == F16 {
			halves[i] = float16.Fromfloat32(e).Bits()
			x[i] = float16.Frombits(halves[i]).Float32()
		} else {
			halves[i] = uint16(math.Float32bits(e) >> 16)
			x[i] = math.Float32frombits(uint32(halves[i]) << 16)
		}
	}
	return view.Bytes(halves)
}

func TestEveryTileGivesTheSameBits(t *testing.T) {
	const tallest, panels, depth, panelStride = 26, 7, 23, 30
	runs := []Run{{A: 0, B: 7, Depth: 9, Ahead: -1 << 30}, {A: 9, B: 0, Depth: 3}, {A: 12, B: 19, Depth: 11, Ahead: 1 << 30}}
	eachLevel(t, func(t *testing.T, k *Kernels) {
		width := k.PanelWidth
		for format := range formats {
			a, b := Matrix{normal(t, 1, tallest*depth), depth}, normal(t, 2, panels*panelStride*width)
			p := Product{A: a, B: Panels{encode(t, format, b), format, panelStride}, Rows: tallest, Panels: panels, Runs: runs}
			p.C = Matrix{normal(t, 3, tallest*panels*width), panels * width}
			k.Multiply(&p)
			for i, got := range p.C.Data {
				row, panel, want := i/(panels*width), i/width%panels, 0.0
				for _, run := range runs {
					for d := range run.Depth {
						want += float64(a.Data[row*depth+run.A+d]) * float64(b[(panel*panelStride+run.B+d)*width+i%width])
					}
				}
				if !near(got, want, 1e-5, 0) {
					t.Fatalf("format %d: element %d is %v, want %v", format, i, got, want)
				}
			}

			for first := range tallest {
				q := p
				q.A, q.Rows = a.From(first, 0), tallest-first
				q.C.Data = normal(t, 4, q.Rows*panels*width)
				for i := range runs {
					q.Runs, q.Accumulate = runs[i:i+1], i > 0
					k.Multiply(&q)
				}
				if !sameBits(q.C.Data, p.C.From(first, 0).Data) {
					t.Errorf("format %d: %d rows, a run at a time, give other bits", format, q.Rows)
				}
			}
		}
	})
}

func inGroups(x []float32, columns, group int) [][][]float32 {
	return slices.Collect(slices.Chunk(slices.Collect(slices.Chunk(x, columns)), group))
}

// interleave returns the rows of a in interleaved groups, which end with the last element that they hold.
func interleave(t *testing.T, k *Kernels, a Matrix, rows, columns int) Matrix {
	stride := InterleavedStride(columns)
	data := guard.Make[float32](t, k.interleavedSize(rows, columns, stride))
	for i, members := range inGroups(a.Data[:rows*columns], columns, k.TileRows) {
		k.Interleave(data[i*k.TileRows*stride:], members)
	}
	return Matrix{data, stride}
}

func TestInterleavingChangesNoBit(t *testing.T) {
	const panels, depth = 7, 35
	runs := []Run{{A: 12, B: 12, Depth: 23}, {Depth: 12}}
	eachLevel(t, func(t *testing.T, k *Kernels) {
		width := panels * k.PanelWidth
		for format := range formats {
			b := Panels{encode(t, format, normal(t, 2, depth*width)), format, depth}
			for rows := 1; rows <= 5*k.TileRows; rows++ {
				plain := Product{A: Matrix{normal(t, 1, rows*depth), depth}, B: b, Rows: rows, Panels: panels, Runs: runs}
				interleaved := plain
				interleaved.A, interleaved.Interleaved = interleave(t, k, plain.A, rows, depth), true
				for _, p := range []*Product{&plain, &interleaved} {
					p.C = Matrix{make([]float32, rows*width), width}
					k.Multiply(p)
				}
				if !sameBits(interleaved.C.Data, plain.C.Data) {
					t.Errorf("format %d: %d interleaved rows give other bits", format, rows)
				}
			}
		}
	})
}

func TestBlocksChangeNoBit(t *testing.T) {
	const panels = 3
	eachLevel(t, func(t *testing.T, k *Kernels) {
		for format := range formats {
			for i, rows := range []int{k.TileRows + 1, macroKernelGroups * k.TileRows, macroKernelGroups*k.TileRows + 2} {
				width, depth, accumulate := panels*k.PanelWidth, macroKernelElements/k.PanelWidth+79, i%2 == 0
				whole := Product{
					C: Matrix{normal(t, 1, rows*width), width}, A: Matrix{normal(t, 2, rows*depth), depth},
					B:    Panels{encode(t, format, normal(t, 3, depth*width)), format, depth},
					Rows: rows, Panels: panels, Runs: []Run{{Depth: depth}}, Accumulate: accumulate,
				}
				blocked := whole
				blocked.C.Data = slices.Clone(whole.C.Data)
				blocked.A, blocked.Interleaved = interleave(t, k, whole.A, rows, depth), true
				k.Multiply(&whole)
				if k.MultiplyDeep(&blocked, depth); !sameBits(blocked.C.Data, whole.C.Data) {
					t.Errorf("format %d, %d rows: blocks give other bits", format, rows)
				}
			}
		}
	})
}

func TestMatrix(t *testing.T) {
	testMatrix(t, 601, 53, 2e-4)
	testMatrix(t, LongSum+9, 13, 1e-3)
}

func testMatrix(t *testing.T, in, tokens int, tolerance float64) {
	for _, level := range isa.Available() {
		for format, typ := range []tensor.Type{F32: tensor.F32, F16: tensor.F16, BF16: tensor.BF16} {
			m := NewMatrix(typ, in, level)
			g := m.Geometry()
			outputs := matrix.TileWidth - 1
			x, w := normal(t, 1, tokens*in), normal(t, 2, outputs*in)
			panels, scratch := guard.Make[byte](t, matrix.TileWidth/g.PanelRows*g.PanelBytes), make([]byte, g.ScratchBytes)
			groups := guard.Make[byte](t, RoundUp(tokens, g.TokenGroup)/g.TokenGroup*g.GroupBytes)
			panel := func(output int) []byte { return panels[output/g.PanelRows*g.PanelBytes:][:g.PanelBytes] }
			for j := 0; j < outputs; j += g.PanelRows {
				m.Packer()(panel(j), encode(t, Format(format), w[j*in:min(j+g.PanelRows, outputs)*in]))
			}
			for i, members := range inGroups(x, in, g.TokenGroup) {
				m.Prepare(groups[i*g.GroupBytes:], members)
			}
			out, alone, row := guard.Make[matrix.TileRow](t, tokens), make([]matrix.TileRow, 1), make([]float32, in)
			m.Multiply(out, panels, groups, scratch)
			for j := range outputs {
				if m.Row(row, panel(j), j%g.PanelRows); !sameBits(row, w[j*in:][:in]) {
					t.Fatalf("%v %v: row %d does not survive packing", level, typ, j)
				}
				for token := range tokens {
					want := 0.0
					for i, e := range row {
						want += float64(e) * float64(x[token*in+i])
					}
					if !near(out[token][j], want, tolerance, 0) {
						t.Fatalf("%v %v: output %d of token %d is %v, want %v", level, typ, j, token, out[token][j], want)
					}
				}
			}
			if m.Multiply(alone, panels, groups, scratch); !sameBits(alone[0][:outputs], out[0][:outputs]) {
				t.Errorf("%v %v: a token alone gives other bits", level, typ)
			}
		}
	}
}
