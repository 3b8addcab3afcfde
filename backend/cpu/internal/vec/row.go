package vec

import "math"

// callSpan is how many elements of a row a kernel folds at once. Sums then go on in
// float64, so their error does not grow with the row, and the runtime, which cannot
// interrupt assembly, is never kept waiting. A lane should add at most 128 terms in float32.
const callSpan = 128 * leastPartialSums

// Sum adds up x.
func (k *Kernels) Sum(x []float32) (sum float64) {
	for ; len(x) > callSpan; x = x[callSpan:] {
		sum += float64(k.sum(x[:callSpan]))
	}
	return sum + float64(k.sum(x))
}

// Dot returns the scalar product of two vectors.
func (k *Kernels) Dot(x, y []float32) float32 {
	sum := 0.0
	for ; len(x) > callSpan; x, y = x[callSpan:], y[callSpan:] {
		sum += float64(k.dot(x[:callSpan], y[:callSpan]))
	}
	return float32(sum + float64(k.dot(x, y[:len(x)])))
}

// Max returns the greatest element: NaN if there is one, and -Inf for none.
func (k *Kernels) Max(x []float32) float32 {
	greatest := k.greatest(x[:min(len(x), callSpan)])
	for i := callSpan; i < len(x); i += callSpan {
		greatest = max(greatest, k.greatest(x[i:min(i+callSpan, len(x))]))
	}
	return greatest
}

// Min is the opposite of Max.
func (k *Kernels) Min(x []float32) float32 {
	least := k.least(x[:min(len(x), callSpan)])
	for i := callSpan; i < len(x); i += callSpan {
		least = min(least, k.least(x[i:min(i+callSpan, len(x))]))
	}
	return least
}

// ExpSum sets dst to exp(x - greatest) and returns its sum. No element may
// exceed greatest, and results under 1e-38 are 0.
func (k *Kernels) ExpSum(dst, x []float32, greatest float32) (sum float64) {
	for ; len(dst) > callSpan; dst, x = dst[callSpan:], x[callSpan:] {
		sum += float64(k.expSum(dst[:callSpan], x[:callSpan], greatest))
	}
	return sum + float64(k.expSum(dst, x[:len(dst)], greatest))
}

// Softmax turns a row into probabilities.
func (k *Kernels) Softmax(dst, x []float32) {
	k.Scale(dst, dst, float32(1/k.ExpSum(dst, x, k.Max(x[:len(dst)]))))
}

// InverseStdDev returns 1/√(mean((x - centre)²) + epsilon).
func (k *Kernels) InverseStdDev(x []float32, centre, epsilon float32) float32 {
	sum := 0.0
	for i := 0; i < len(x); i += callSpan {
		sum += float64(k.squares(x[i:min(i+callSpan, len(x))], centre))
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
	k.weigh(dst, x, weight[:len(dst)], k.InverseStdDev(x, 0, epsilon))
}

// LayerNorm standardizes a row, multiplies it by weight and adds bias.
func (k *Kernels) LayerNorm(dst, x, weight, bias []float32, epsilon float32) {
	x = x[:len(dst)]
	mean := k.Mean(x)
	k.affine(dst, x, mean, k.InverseStdDev(x, mean, epsilon), 0)
	k.MulAdd(dst, dst, weight, bias)
}
