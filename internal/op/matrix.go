package op

import (
	"math"
	"slices"

	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// MatrixTypes are the types that a matrix may have. A device can round to each
// without a search for the best scales.
var MatrixTypes = []tensor.Type{tensor.F32, tensor.F16, tensor.BF16, tensor.Q8_0}

// NewMatrix returns the first version of a matrix: a state that its device keeps
// packed as it does a weight, and in which bytes of zero mean zeros.
func NewMatrix(t tensor.Type, rows, columns int) *Value {
	v := &Value{Type: t, Shape: tensor.Shape{rows, columns}, Opaque: true}
	v.State = v
	return v
}

// IsMatrix reports whether v is a version of a matrix.
func IsMatrix(v *Value) bool {
	return IsOpaque(v) && len(v.Shape) == 2 && slices.Contains(MatrixTypes, v.Type)
}

func needMatrix(v *Value) { need(IsMatrix(v), "%v must be a matrix from NewMatrix", v) }

// MatrixWrite overwrites rows of a matrix in place and gives its next version. Its
// operands are the matrix, a vector of I32 indices and an F32 row for each, which is
// rounded by [RoundRow]. Of two equal indices the later one wins.
type MatrixWrite struct{}

func (MatrixWrite) infer(in []*Value) []*Value {
	matrix, picks := in[0], in[1]
	needMatrix(matrix)
	needType(tensor.I32, picks)
	needRank(1, picks)
	needShape(in[2], tensor.F32, picks.Dim, picks.Shape[0], matrix.Shape[1])
	return nextVersion(matrix)
}

func (MatrixWrite) eval(in, out []Array) {
	copy(out[0].Data, in[0].Data)
	t, rows, columns := in[0].Type, in[0].Shape[0], in[0].Shape[1]
	row, rounded := make([]float32, columns), make([]byte, columns/t.BlockSize()*t.BlockBytes())
	for i, pick := range in[1].Data {
		RoundRow(t, rounded, convert(row, in[2].row(i)))
		_ = quant.Dequantize(t, row, rounded) // the sizes match
		convert(out[0].row(checkIndex(pick, rows)), row)
	}
}

// RoundRow encodes a row of a matrix, which it may change, as [quant.Quantize] does.
// F16 and Q8_0 saturate, and Q8_0, which has no NaN, stores 0 in its place.
func RoundRow(t tensor.Type, dst []byte, row []float32) {
	limit := float32(math.Inf(1))
	switch t {
	case tensor.F16:
		limit = MaxHalf
	case tensor.Q8_0:
		limit = MaxHalf * math.MaxInt8
	}
	for i, x := range row {
		if row[i] = min(max(x, -limit), limit); x != x && t == tensor.Q8_0 {
			row[i] = 0
		}
	}
	_ = quant.Quantize(t, dst, row) // nothing is left that the type cannot hold
}

// MatrixProduct is [Linear] with a matrix for its weight.
type MatrixProduct struct{}

func (MatrixProduct) infer(in []*Value) []*Value {
	needMatrix(in[1])
	return rowProducts(in[0], in[1])
}

func (MatrixProduct) eval(in, out []Array) { Linear{}.eval(in, out) }
