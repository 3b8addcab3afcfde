package ops

import (
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
)

func (l lowering) pool(o op.Pool) {
	x := l.In[0]
	if o.Size != [2]int(x.Shape[2:]) || o.Padding != [2]int{} {
		l.resample("pool", o.Mean, o)
		return
	}
	kind := int32(reduceMax)
	if o.Mean {
		kind = reduceMean
	}
	l.reduce(kind, l.axes(x, 0, 2), l.axes(x, 2, 4), 1, false)
}

// resample lowers a Pool, or an Interpolate, which has no window.
func (l lowering) resample(kernel string, blend bool, window op.Pool) {
	axis := func(i int) resampleAxis {
		return resampleAxis{
			NewDivisor(l.Out[0].Shape[2+i]), int32(l.In[0].Shape[2+i]),
			int32(window.Size[i]), int32(window.Stride[i]), int32(window.Padding[i]),
		}
	}
	// Lanes share a window where they would otherwise read far apart.
	elements, team := l.elements(l.Out[0]), min(ceilPowerOfTwo(max(min(window.Stride[1], window.Size[1])/4, 1)), l.Target().Wave)
	l.launchMain(spreading(l, "resample", kernel, elements.bound*team, resampleParams{l.in(0), l.out(0), elements.Count, axis(0), axis(1), launch.Flag(blend), log2(team)}))
}
