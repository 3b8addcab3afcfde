package backend

import "github.com/heddle/heddle/internal/op"

// What a program is made of. Computed values are F32 or I32, in row-major order,
// and no fixed axis is empty. Only the matrices of [Linear] and [Experts] and the table
// of a [Gather] keep the type that they have in their file.
type (
	// A Program is the work of one device: its Nodes in order, its Dims, and the
	// Inputs, Outputs, Weights and States that live in buffers.
	Program = op.Program
	// A Node applies its Op to the values In, and gives the values Out.
	Node = op.Node
	// A Value has a Type and a Shape. It has a Dim if its leading axis varies, a
	// Source if it is a weight, and a State, the first version, if it is a state.
	Value = op.Value
	// A Dim is a size that is chosen for each run: counts[Index], from 0 to Max.
	Dim = op.Dim
	// An Op is one of the structs below, by value.
	Op = op.Op
)

// The ops. Each has the meaning, and the order of operands, of the method that
// makes it in package graph.
type (
	Map       = op.Map    // Func
	Reduce    = op.Reduce // Kind, Axis
	CumSum    = op.CumSum // Axis
	TopK      = op.TopK   // K
	Softmax   = op.Softmax
	Reshape   = op.Reshape   // Shape
	Transpose = op.Transpose // Order
	Slice     = op.Slice     // Axis, Start, End
	Concat    = op.Concat    // Axis
	Pad       = op.Pad       // Axis, Before, After, Fill
	Gather    = op.Gather    // Axis
	Scatter   = op.Scatter   // Axis
	Store     = op.Store     // Rows

	Linear    = op.Linear
	Experts   = op.Experts // Gating, Biased
	MatMul    = op.MatMul
	RMSNorm   = op.RMSNorm   // Epsilon
	LayerNorm = op.LayerNorm // Epsilon
	GroupNorm = op.GroupNorm // Groups, Epsilon

	Conv          = op.Conv          // Stride, Padding, Dilation, Groups
	ConvTranspose = op.ConvTranspose // Conv, OutputPadding
	Pool          = op.Pool          // Mean, Size, Stride, Padding
	Interpolate   = op.Interpolate   // Bilinear, Size

	RoPE           = op.RoPE      // Halves, Scale
	Attention      = op.Attention // Scale, Causal, Ragged, Masked
	CacheWrite     = op.CacheWrite
	PagedAttention = op.PagedAttention // Scale, Window, Softcap, Sinks
	ShortConv      = op.ShortConv      // SiLU
	GatedDelta     = op.GatedDelta     // Epsilon
	Sample         = op.Sample
)

// Func is the function that a [Map] applies to each element.
type Func = op.Func

// The functions of a [Map].
const (
	Add       = op.Add
	Sub       = op.Sub
	Mul       = op.Mul
	Div       = op.Div
	Pow       = op.Pow
	Min       = op.Min
	Max       = op.Max
	Equal     = op.Equal
	NotEqual  = op.NotEqual
	Less      = op.Less
	LessEqual = op.LessEqual
	Where     = op.Where
	Neg       = op.Neg
	Abs       = op.Abs
	Exp       = op.Exp
	Log       = op.Log
	Sqrt      = op.Sqrt
	Sin       = op.Sin
	Cos       = op.Cos
	Tanh      = op.Tanh
	Sigmoid   = op.Sigmoid
	ReLU      = op.ReLU
	SiLU      = op.SiLU
	GELU      = op.GELU
	GELUTanh  = op.GELUTanh
	Softplus  = op.Softplus
	ToF32     = op.ToF32
	ToI32     = op.ToI32
)

// Gating joins the results of the gate and up weights of [Experts].
type Gating = op.Gating

// The gatings.
const (
	GateSiLU     = op.GateSiLU
	GateGELUTanh = op.GateGELUTanh
	GateClamped  = op.GateClamped
)

// Reduction is the kind of a [Reduce].
type Reduction = op.Reduction

// The kinds of [Reduce].
const (
	ReduceSum    = op.ReduceSum
	ReduceMean   = op.ReduceMean
	ReduceMax    = op.ReduceMax
	ReduceMin    = op.ReduceMin
	ReduceArgMax = op.ReduceArgMax
)

// PageSize is the number of tokens in a page of a cache.
const PageSize = op.PageSize

// ErrIndex is wrapped by the error of a run that met an index out of range.
var ErrIndex = op.ErrIndex
