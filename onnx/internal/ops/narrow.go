package ops

import (
	"math"
	"slices"
	"sync"

	"github.com/x448/float16"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/block"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/internal/readat"
	"github.com/heddle/heddle/onnx/internal/proto"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// A quantized matrix [out, in] has the elements (code - zero) × scale.
type quantized struct {
	codes       *Value
	group       int         // the columns that share a scale, or 0 if rows share it instead
	scale, zero graph.Value // broadcast to [out, groups]
}

// A narrowMatrix is a quantized one in a block type, with every code as it was.
// Those types have their zero in the middle of the codes, and scales in F16.
type narrowMatrix struct {
	blocks  *blocks
	factor  float64       // a power of two, taken out of scales that F16 would hold badly
	offsets tensor.Source // [out, groups]: what each element lacks if its zero is elsewhere; or nil
}

// A memo keeps a node's narrow matrix, so that the programs of all shapes share one weight.
type memo struct {
	sync.Mutex
	from   []*Value
	matrix *narrowMatrix
}

// narrow returns the matrix that some values stand for, or nil if no block type can hold it.
func (c *call) narrow(from []*Value, describe func() quantized) *narrowMatrix {
	c.memo.Lock()
	defer c.memo.Unlock()
	if !slices.Equal(c.memo.from, from) {
		c.memo.matrix, c.memo.from = c.newNarrowMatrix(describe()), from
	}
	return c.memo.matrix
}

const blockSize = 32 // of Q4_0 and Q8_0

func (c *call) newNarrowMatrix(q quantized) *narrowMatrix {
	low, high, _ := integerRange(q.codes.Type)
	t, ok := map[int]tensor.Type{15: tensor.Q4_0, 255: tensor.Q8_0}[high-low]
	if !ok || q.codes.Source == nil || q.codes.Source.Type() != q.codes.Type.Storage() || q.scale.Source() == nil || q.zero.Source() == nil {
		return nil
	}
	rows, depth := q.codes.Shape[0], q.codes.Shape[1]
	if q.group <= 0 || q.group%blockSize != 0 || depth%q.group != 0 {
		return nil
	}
	m, shape := &narrowMatrix{factor: 1}, tensor.Shape{rows, depth / q.group}
	greatest := func(x graph.Value) float64 { return Computed(proto.Float, x.Abs().Reshape(-1).Max(0)).number() }
	if _, exponent := math.Frexp(greatest(q.scale)); exponent < -9 || exponent > 15 {
		m.factor = math.Ldexp(1, exponent)
	}
	scales := times(q.scale, 1/m.factor).Expand(shape...)
	need(scales.Shape().Elements() == shape.Elements(), "the scales %v do not fit %v groups", q.scale.Shape(), shape)
	m.blocks = &blocks{block.Of(t), q.codes.Source, must(quant.Convert(scales.Source(), tensor.F32)), byte(low)}
	if t, ok := q.codes.Source.(derive.Transposed); ok {
		m.blocks.codes = t.Buffered()
	}
	if scales != q.scale {
		m.blocks.scales = Constant(proto.Float, scales.Source()).tensor(tensor.F32) // or each read would compute them all
	}
	if offsets := c.scalar(float64(low+high+1) / 2).Sub(q.zero); greatest(offsets) != 0 {
		m.offsets = offsets.Mul(q.scale).Expand(shape...).Source()
	}
	return m
}

func (c *call) multiplyNarrow(x graph.Value, m *narrowMatrix) graph.Value {
	y := times(x.Linear(c.Graph.Weight(m.blocks)), m.factor)
	if m.offsets != nil {
		sums := x.Reshape(append(x.Shape()[:len(x.Shape())-1], m.offsets.Shape()[1], -1)...).Sum(-1)
		y = y.Add(sums.Linear(c.Graph.Weight(m.offsets)))
	}
	return y
}

func (c *call) multiplyQuantized(x graph.Value, from []*Value, describe func() quantized) graph.Value {
	if m := c.narrow(from, describe); m != nil {
		return c.multiplyNarrow(x, m)
	}
	q := describe()
	each := func(x graph.Value) graph.Value {
		if x.Size(1) <= 1 {
			return x
		}
		return repeatEach(x, 1, q.group).Slice(1, 0, q.codes.Shape[1])
	}
	return x.Linear(c.of(q.codes).Cast(tensor.F32).Sub(each(q.zero)).Mul(each(q.scale)))
}

// blocks is a source in a block type, made from a byte for each code.
type blocks struct {
	format *block.Format
	codes  tensor.Source
	scales tensor.Source // F32 [rows, groups]
	lowest byte          // of the codes
}

func (b *blocks) Type() tensor.Type   { return b.format.Type }
func (b *blocks) Shape() tensor.Shape { return b.codes.Shape() }

func (b *blocks) ReadAt(p []byte, offset int64) (int, error) {
	depth, groups := b.Shape()[1], b.scales.Shape()[1]
	return derive.ReadUnits(b, p, offset, depth/blockSize*b.format.Bytes(), func(dst []byte, first, rows int) error {
		planes := b.format.NewPlanes(rows * depth)
		if err := readat.Full(b.codes, planes.Codes, int64(first*depth)); err != nil {
			return err
		}
		scales, err := tensor.Read(derive.Sliced{Source: b.scales, Start: first, End: first + rows})
		if err != nil {
			return err
		}
		for i := range planes.Codes {
			planes.Codes[i] -= b.lowest
		}
		each, err := tensor.Data[float32](scales)
		for i := range planes.D {
			planes.D[i] = float16.Fromfloat32(each[i*blockSize/(depth/groups)])
		}
		b.format.Pack(dst, planes)
		return err
	})
}
