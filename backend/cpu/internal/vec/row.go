package vec

import "math"

// sumSpan is how many elements are added in float32 before a float64 takes over,
// so that the error does not grow with the length of a row.
const sumSpan = 4096

// Sum adds up x.
func (k *Kernels) Sum(x []float32) (sum float64) {
	for ; len(x) > sumSpan; x = x[sumSpan:] {
		sum += float64(k.sum(x[:sumSpan]))
	}
	return sum + float64(k.sum(x))
}

// Max returns the greatest element: NaN if there is one, and -Inf for none.
func (k *Kernels) Max(x []float32) float32 { return k.greatest(x) }

// Min is the opposite of Max.
func (k *Kernels) Min(x []float32) float32 { return k.least(x) }

// ExpSum sets dst to exp(x - greatest) and returns its sum. No element may
// exceed greatest, and results under 1e-38 are 0.
func (k *Kernels) ExpSum(dst, x []float32, greatest float32) (sum float64) {
	for ; len(dst) > sumSpan; dst, x = dst[sumSpan:], x[sumSpan:] {
		sum += float64(k.expSum(dst[:sumSpan], x[:sumSpan], greatest))
	}
	return sum + float64(k.expSum(dst, x[:len(dst)], greatest))
}

// Softmax turns a row into probabilities.
func (k *Kernels) Softmax(dst, x []float32) {
	k.Scale(dst, dst, float32(1/k.ExpSum(dst, x, k.greatest(x[:len(dst)]))))
}

// InverseSpread returns 1/√(mean((x - centre)²) + epsilon).
func (k *Kernels) InverseSpread(x []float32, centre, epsilon float32) float32 {
	sum := 0.0
	for i := 0; i < len(x); i += sumSpan {
		sum += float64(k.squares(x[i:min(i+sumSpan, len(x))], centre))
	}
	if math.IsInf(sum, 1) { // squares outgrow float32 long before the elements do
		sum = wideSquares(x, centre)
	}
	return float32(1 / math.Sqrt(sum/float64(len(x))+float64(epsilon)))
}

// Mean returns the average of x.
func (k *Kernels) Mean(x []float32) float32 { return float32(k.Sum(x) / float64(len(x))) }

// RMSNorm divides a row by its root mean square and multiplies it by weight.
func (k *Kernels) RMSNorm(dst, x, weight []float32, epsilon float32) {
	x = x[:len(dst)]
	k.weigh(dst, x, weight[:len(dst)], k.InverseSpread(x, 0, epsilon))
}

// LayerNorm standardizes a row, multiplies it by weight and adds bias.
func (k *Kernels) LayerNorm(dst, x, weight, bias []float32, epsilon float32) {
	x = x[:len(dst)]
	mean := k.Mean(x)
	k.affine(dst, x, mean, k.InverseSpread(x, mean, epsilon), 0)
	k.MulAdd(dst, dst, weight, bias)
}
