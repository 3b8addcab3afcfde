package sample

import (
	"math"

	"github.com/heddle/heddle/internal/sampling"
)

// A Scored is a token with the logarithm of its probability.
type Scored struct {
	ID      int32
	LogProb float32
}

// LogProbs returns the log-probability of the chosen token under the model's own
// logits, and fills top, which is no longer than logits, with the likeliest
// tokens in descending order.
func LogProbs(logits []float32, chosen int32, top []Scored) float32 {
	if last := len(top) - 1; last >= 0 {
		for id, x := range logits {
			if id > last && !(x > top[last].LogProb) {
				continue
			}
			if math.IsNaN(float64(x)) {
				x = minusInf
			}
			i := min(id, last)
			for ; i > 0 && x > top[i-1].LogProb; i-- {
				top[i] = top[i-1]
			}
			top[i] = Scored{int32(id), x}
		}
	}
	total := sampling.LogSumExp(logits)
	for i := range top {
		top[i].LogProb = float32(float64(top[i].LogProb) - total)
	}
	return float32(float64(logits[chosen]) - total)
}
