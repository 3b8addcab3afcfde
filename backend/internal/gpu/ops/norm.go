package ops

import (
	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
)

// rowThreads returns the size of a block that passes over a row, with a few loads in flight on each thread.
func (l lowering) rowThreads(length int) int { return l.threadsFor(launch.Blocks(length, 4)) }

func (l lowering) normalize(shift *op.Value, rows extent, length, groups, area int, epsilon float32) {
	l.launchMain(looping(l, "norm", "normalize", rows.bound, l.rowThreads(length), normParams{
		l.in(0), l.in(1), address(l, shift), l.out(0), rows.Count, uint32(length), uint32(groups), newDivisor(area), epsilon,
	}))
}

// rowNorm lowers a LayerNorm, or an RMSNorm if there is no shift.
func (l lowering) rowNorm(shift *op.Value, epsilon float32) {
	l.normalize(shift, l.rows(l.In[0]), l.In[0].Shape.RowLength(), 1, 1, epsilon)
}

func (l lowering) groupNorm(o op.GroupNorm) {
	_, channels, area := op.Around(l.In[0].Shape, 1)
	l.normalize(l.In[2], l.axis(l.In[0], 0).times(o.Groups), channels/o.Groups*area, o.Groups, area, o.Epsilon)
}

func (l lowering) postNorm(o fuse.PostNorm) {
	rows, length := l.rows(o.Input), o.Input.Shape.RowLength()
	l.launchMain(looping(l, "norm", "post_norm", rows.bound, l.rowThreads(length), postNormParams{
		address(l, o.Input), address(l, o.Scale), address(l, o.Gate), address(l, o.Residual), address(l, o.Factor), address(l, o.Output),
		rows.Count, uint32(length), o.Epsilon, int32(o.Activation),
	}))
}
