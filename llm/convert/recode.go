package convert

import (
	"fmt"
	"math"

	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// recode returns a tensor in another type, computed as it is read.
func recode(src tensor.Source, to tensor.Type) (tensor.Source, error) {
	if to == tensor.F16 {
		src = withinF16{derive.Widen(src)}
	}
	return quant.Convert(src, to)
}

// withinF16 is an F32 tensor whose reads fail on a finite weight that F16 would make infinite.
type withinF16 struct{ tensor.Source }

func (w withinF16) ReadAt(p []byte, offset int64) (int, error) {
	const roundsToInfinity = 65520
	n, err := w.Source.ReadAt(p, offset)
	for _, v := range view.As[float32](p[:n]) {
		if size := math.Abs(float64(v)); size >= roundsToInfinity && !math.IsInf(size, 0) {
			return 0, fmt.Errorf("F16 cannot hold %v; bf16 and f32 can", v)
		}
	}
	return n, err
}
