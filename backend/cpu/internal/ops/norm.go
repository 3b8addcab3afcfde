package ops

import (
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/internal/op"
)

// Rows shorter than shortRow would leave most lanes empty, so shortRowBlock of them are
// transposed, and each takes a lane.
const shortRow, shortRowBlock = 32, 256

// shortRows are a block of short rows, transposed, with two spare columns.
type shortRows struct {
	k       *vec.Kernels
	columns vec.Matrix
	n, rows int
}

func (s *shortRows) column(i int) []float32 { return s.columns.Row(i, s.rows) }

// fold combines the columns into the first spare one.
func (s *shortRows) fold(f op.Func) []float32 {
	result := s.column(s.n)
	copy(result, s.column(0))
	for i := 1; i < s.n; i++ {
		s.k.Binary(f, result, result, s.column(i))
	}
	return result
}

// apply combines each column with x.
func (s *shortRows) apply(f op.Func, x []float32) {
	for i := range s.n {
		s.k.Binary(f, s.column(i), s.column(i), x)
	}
}

// rowwise adds a step that computes each row of the result from that of the operand.
// Short rows go to together, which returns a number for each that is not finite if it is to be done alone.
func (b builder) rowwise(alone func(dst, x []float32), together func(s shortRows) []float32) {
	x, out, n := b.floats(b.In[0]), b.floats(b.Out[0]), b.In[0].Shape.RowLength()
	if n >= shortRow {
		b.eachRow(b.In[0].Rows, n, func(_, row int) { alone(rowOf(out, row, n), rowOf(x, row, n)) })
		return
	}
	stride := vec.OddLines(shortRowBlock)
	blocks := b.workerScratch((n + 2) * stride)
	b.eachRange(b.In[0].Rows, n, func(worker, lo, hi int) {
		for ; lo < hi; lo += shortRowBlock {
			s := shortRows{b.k, matrix(blocks[worker], stride), n, min(shortRowBlock, hi-lo)}
			b.k.Transpose(s.columns, matrix(x, n).From(lo, 0), s.rows, n)
			checks := together(s)
			b.k.Transpose(matrix(out, n).From(lo, 0), s.columns, n, s.rows)
			if b.k.Max(checks) < inf {
				continue
			}
			for i, check := range checks {
				if !(check < inf) {
					alone(rowOf(out, lo+i, n), rowOf(x, lo+i, n))
				}
			}
		}
	})
}

func (b builder) softmax() {
	b.rowwise(b.k.Softmax, func(s shortRows) []float32 {
		s.apply(op.Sub, s.fold(op.Max))
		for i := range s.n {
			b.k.ExpSum(s.column(i), s.column(i), 0)
		}
		s.apply(op.Div, s.fold(op.Add))
		return nil
	})
}

// normalize divides each row by its root mean square, which it returns, and applies a weight and an optional bias.
func (s *shortRows) normalize(weight, bias []float32, epsilon float32) []float32 {
	root := s.column(s.n + 1)
	clear(root)
	for i := range s.n {
		s.k.MulAdd(root, s.column(i), s.column(i), root)
	}
	s.k.Affine(root, root, 0, 1/float32(s.n), epsilon)
	s.k.Unary(op.Sqrt, root, root)
	s.apply(op.Div, root)
	for i := range s.n {
		var shift float32
		if bias != nil {
			shift = bias[i]
		}
		s.k.Affine(s.column(i), s.column(i), 0, weight[i], shift)
	}
	return root
}

func (b builder) rmsNorm(o op.RMSNorm) {
	weight := b.floats(b.In[1])
	b.rowwise(func(dst, x []float32) { b.k.RMSNorm(dst, x, weight, o.Epsilon) },
		func(s shortRows) []float32 { return s.normalize(weight, nil, o.Epsilon) })
}

func (b builder) layerNorm(o op.LayerNorm) {
	weight, bias := b.floats(b.In[1]), b.floats(b.In[2])
	b.rowwise(func(dst, x []float32) { b.k.LayerNorm(dst, x, weight, bias, o.Epsilon) }, func(s shortRows) []float32 {
		// A mean that is taken from the first element is rounded in proportion to the spread alone.
		copy(s.column(s.n), s.column(0))
		s.apply(op.Sub, s.column(s.n))
		mean, count := s.fold(op.Add), s.column(s.n+1)
		b.k.Fill(count, float32(s.n))
		b.k.Binary(op.Div, mean, mean, count)
		s.apply(op.Sub, mean)
		return s.normalize(weight, bias, o.Epsilon)
	})
}

func (b builder) groupNorm(o op.GroupNorm) {
	x, weight, bias, out := b.floats(b.In[0]), b.floats(b.In[1]), b.floats(b.In[2]), b.floats(b.Out[0])
	_, channels, area := op.Around(b.In[0].Shape, 1)
	members := channels / o.Groups
	b.eachRow(runsOf(b.In[0], members*area), members*area, func(_, group int) {
		all := rowOf(x, group, members*area)
		mean := b.k.Mean(all)
		scale := b.k.InverseStdDev(all, mean, o.Epsilon)
		for plane := group * members; plane < (group+1)*members; plane++ {
			b.k.Affine(rowOf(out, plane, area), rowOf(x, plane, area), mean, scale*weight[plane%channels], bias[plane%channels])
		}
	})
}
