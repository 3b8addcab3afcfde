package backend

import "github.com/heddle/heddle/internal/op"

// Map applies a function to each element, with broadcasting.
//
//	struct{ Func Func }
//	one to three values → their broadcast
type Map = op.Map

// Reduce removes an axis.
//
//	struct{ Kind Reduction; Axis int }
//	x → x without the axis
type Reduce = op.Reduce

// CumSum gives the running sums along an axis.
//
//	struct{ Axis int }
//	x → the like of x
type CumSum = op.CumSum

// Fold combines the elements along an axis with Add, Mul, Min or Max. They are I32, or for Mul F32 too.
//
//	struct{ Func Func; Axis int; Running bool }
//	x → x without the axis, or if Running the like of x
type Fold = op.Fold

// TopK gives the greatest elements of each row, greatest first.
//
//	struct{ K int }
//	x [..., n] → values and I32 indices [..., K]
type TopK = op.TopK

// Softmax turns each row into probabilities.
//
//	struct{}
//	x → the like of x
type Softmax = op.Softmax

// Reshape gives the same elements another shape, and is how a program copies.
//
//	struct{ Shape tensor.Shape }
//	x → x in that shape
type Reshape = op.Reshape

// Transpose makes axis Order[i] of its operand axis i of the result.
//
//	struct{ Order []int }
//	x → x reordered
type Transpose = op.Transpose

// Slice keeps the indices from Start up to End along an axis.
//
//	struct{ Axis, Start, End int }
//	x → the part
type Slice = op.Slice

// Concat joins values along an axis.
//
//	struct{ Axis int }
//	one or more values → the whole
type Concat = op.Concat

// Pad lengthens an axis at both ends.
//
//	struct{ Axis, Before, After int; Fill float32 }
//	x → x padded
type Pad = op.Pad

// Gather picks entries along an axis.
//
//	struct{ Axis int }
//	table, I32 indices → the entries
type Gather = op.Gather

// Scatter replaces entries along an axis; of two equal indices the later wins.
//
//	struct{ Axis int }
//	x, I32 indices, entries → the like of x
type Scatter = op.Scatter

// GatherElements picks single elements along an axis.
//
//	struct{ Axis int }
//	x, I32 indices whose other axes are x's → an element for each index
type GatherElements = op.GatherElements

// ScatterElements combines single elements with updates, by Add, Mul, Min or Max. With
// [Identity] it replaces them, and of two equal indices the later wins.
//
//	struct{ Axis int; Func Func }
//	x, I32 indices whose other axes are x's, an update for each → the like of x
type ScatterElements = op.ScatterElements

// Store overwrites a state, or with Rows its entries along axis 0.
//
//	struct{ Rows bool }
//	state, I32 indices if Rows, contents → the state's next version
type Store = op.Store

// Linear multiplies rows by a weight of any type.
//
//	struct{}
//	x [..., in], weight [out, in] → [..., out]
type Linear = op.Linear

// Experts is a mixture of gated feed-forward networks, whose weights are of any types.
//
//	struct{ Gating Gating; Biased bool }
//	x [tokens, width], I32 chosen and shares [tokens, k], gate and up [experts, hidden, width],
//	down [experts, width, hidden], if Biased those of gate and up [experts, hidden] → the like of x
type Experts = op.Experts

// Route chooses each token's experts by the softmax or the sigmoid of its logits.
//
//	struct{ K int; Sigmoid, Normalize bool; Scale float32; Biased bool; Groups, ChosenGroups int }
//	logits [tokens, experts], the bias [experts] if Biased → shares and I32 experts [tokens, K]
type Route = op.Route

// HeadLinear multiplies each head by its own matrix, of any type.
//
//	struct{}
//	x [tokens, heads, in], weight [heads, out, in] → [tokens, heads, out]
type HeadLinear = op.HeadLinear

// MatMul multiplies matrices, and broadcasts the axes before them.
//
//	struct{}
//	[..., m, k], [..., k, n] → [..., m, n]
type MatMul = op.MatMul

// MatrixWrite overwrites rows of a matrix, an opaque state [rows, columns] of a weight's type.
//
//	struct{}
//	matrix, I32 indices [n], F32 [n, columns] → the matrix's next version
type MatrixWrite = op.MatrixWrite

// MatrixProduct is [Linear] with such a matrix for its weight.
//
//	struct{}
//	x [..., columns], matrix → [..., rows]
type MatrixProduct = op.MatrixProduct

// RMSNorm divides each row by its root mean square.
//
//	struct{ Epsilon float32 }
//	x, scale → the like of x
type RMSNorm = op.RMSNorm

// LayerNorm gives each row a mean of 0 and a variance of 1.
//
//	struct{ Epsilon float32 }
//	x, scale, shift → the like of x
type LayerNorm = op.LayerNorm

// GroupNorm is [LayerNorm] over each group of channels.
//
//	struct{ Groups int; Epsilon float32 }
//	x [batch, channels, ...], scale and shift [channels] → the like of x
type GroupNorm = op.GroupNorm

// Conv slides filters over images that are padded with zeros.
//
//	struct{ Stride, Padding, Dilation [2]int; Groups int }
//	images [batch, in, height, width], filters [out, in/Groups, height, width] → images
type Conv = op.Conv

// ConvTranspose runs a [Conv] backwards.
//
//	struct{ Conv; OutputPadding [2]int }
//	images, filters [in, out/Groups, height, width] → images
type ConvTranspose = op.ConvTranspose

// Pool takes the maximum or the mean of each window.
//
//	struct{ Mean bool; Size, Stride, Padding [2]int }
//	images → images
type Pool = op.Pool

// Interpolate resizes images.
//
//	struct{ Bilinear bool; Size [2]int }
//	images → images
type Interpolate = op.Interpolate

// RoPE rotates pairs of elements in each head.
//
//	struct{ Halves bool; Scale float32 }
//	x [tokens, heads, size], I32 positions [tokens], frequencies [pairs] → the like of x
type RoPE = op.RoPE

// Attention mixes values by the softmax of query · key.
//
//	struct{ Scale float32; Causal, Ragged, Masked bool }
//	queries, keys, values, the I32 ends if Ragged or the mask if Masked → the like of the queries
type Attention = op.Attention

// LocalAttention is ragged attention to the keys within Radius of each token.
//
//	struct{ Scale float32; Radius int; Biased bool }
//	queries, keys, values, I32 ends, the bias [heads, 2·Radius+1] if Biased → the like of the queries
type LocalAttention = op.LocalAttention

// CacheWrite puts a batch into a cache, an F16 or Q8_0 state [pages, PageSize, 2, kvHeads, size].
// Q8_0 pads a head to whole blocks, and limits their scales to 512.
//
//	struct{}
//	cache, keys, values, I32 sequences, positions and pages → the cache's next version
type CacheWrite = op.CacheWrite

// LatentWrite puts a batch into a cache of latents, an F16 state [pages, PageSize, 1, 1, latent + key].
//
//	struct{}
//	cache, latents [tokens, latent], keys [tokens, 1, key], I32 sequences, positions and pages → the cache's next version
type LatentWrite = op.LatentWrite

// LatentAttention is causal attention over such a cache, whose latents are also the values.
//
//	struct{ Scale float32 }
//	queries [tokens, heads, latent], cache, queries [tokens, heads, key], I32 sequences, positions and pages → the like of the first
type LatentAttention = op.LatentAttention

// PagedAttention is causal attention over a cache.
//
//	struct{ Scale, Softcap float32; Window int; Sinks bool }
//	queries, cache, I32 sequences, positions and pages, sinks [heads] if Sinks → the like of the queries
type PagedAttention = op.PagedAttention

// LookaheadAttention is PagedAttention in which a token also sees some positions after its own.
//
//	struct{ PagedAttention }
//	the operands of PagedAttention, I32 counts of such positions [tokens] → the like of the queries
type LookaheadAttention = op.LookaheadAttention

// IndexWrite gives a group of four positions the key of the token that ends it.
//
//	struct{}
//	index [pages, 8, size], keys [tokens, 1, size], I32 sequences, positions and pages → the index's next version
type IndexWrite = op.IndexWrite

// TopGroups lists each token's best whole groups in rising order, and then -1. A group's
// score is the sum over the heads of max(query · key, 0), and of equals the earlier wins.
//
//	struct{ K int }
//	queries [tokens, heads, size], index, I32 sequences, positions and pages → I32 [tokens, K]
type TopGroups = op.TopGroups

// SparseAttention is PagedAttention over such a list, and the positions after the last whole group.
//
//	struct{ Scale float32 }
//	queries, cache, I32 sequences, positions, pages and groups [tokens, k] → the like of the queries
type SparseAttention = op.SparseAttention

// ShortConv is a causal convolution of each channel.
//
//	struct{ SiLU bool }
//	state [slots, taps-1, channels], x [tokens, channels], weight [channels, taps],
//	I32 from and to [tokens] → the like of x, and the state's next version
type ShortConv = op.ShortConv

// GatedDelta is linear attention by the gated delta rule.
//
//	struct{ Epsilon float32 }
//	state [slots, heads, keySize, valueSize], x, decay and rate [tokens, heads],
//	I32 from and to [tokens] → [tokens, heads, valueSize], and the state's next version
type GatedDelta = op.GatedDelta

// SelectiveScan is the state-space layer of Mamba-2.
//
//	struct{}
//	state [slots, heads, stateSize, headSize], x and gates [tokens, heads·headSize], B and C [tokens, 2·groups·stateSize],
//	steps [tokens, heads], A and D [heads], I32 from and to [tokens] → the like of x, and the state's next version
type SelectiveScan = op.SelectiveScan

// RNN runs an LSTM or a GRU over a sequence whose part in the g gates is already computed.
//
//	struct{ Cell Cell; Reverse bool }
//	gates [time, batch, g·size], weights [size, g·size], bias [g·size], hidden [batch, size],
//	for an LSTM cell [batch, size] → [time, batch, size], and the last hidden and cell
type RNN = op.RNN

// Cell is the kind of an [RNN].
type Cell = op.Cell

// The cells.
const (
	LSTM = op.LSTM
	GRU  = op.GRU
)

// Sample draws an index from each row of logits.
//
//	struct{}
//	logits [rows, vocabulary], settings [rows, 6] → I32 [rows], with -1 for a row that cannot be drawn from
type Sample = op.Sample

// Adjust applies penalties, a bias and a mask to rows of logits.
//
//	struct{}
//	logits [n, vocabulary], I32 table [rows, 4], the edits' I32 tokens, penalties and biases,
//	I32 masks [m, (vocabulary+31)/32] → [rows, vocabulary]
type Adjust = op.Adjust

// Func is the function that a [Map] applies to each element.
type Func = op.Func

// The functions of a [Map].
const (
	Identity  = op.Identity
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
	Erf       = op.Erf
	Floor     = op.Floor
	Ceil      = op.Ceil
	Round     = op.Round
	Atan      = op.Atan
	Rem       = op.Rem
	Quotient  = op.Quotient
	Uniform   = op.Uniform
)

// Gating joins the results of the gate and up weights of [Experts].
type Gating = op.Gating

// The gatings.
const (
	GateSiLU     = op.GateSiLU
	GateGELUTanh = op.GateGELUTanh
	GateClamped  = op.GateClamped
	GateReLU     = op.GateReLU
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
