package vec

import "unsafe"

// Scan takes a step of Mamba-2 on a state [len(b), len(y)]:
//
//	state = decay × state + b ⊗ step × x
//	y = c·state + skip × x
//
// It is fastest for [Kernels.DeltaWidth] columns, and a column's result does not depend on the others.
func (k *Kernels) Scan(state, y, x, b, c []float32, decay, step, skip float32) {
	k.scan(&state[:len(b)*len(y)][0], y, x[:len(y)], b, c[:len(b)], decay, step, skip)
}

func portableScan(corner *float32, y, x, b, c []float32, decay, step, skip float32) {
	width := len(y)
	state := unsafe.Slice(corner, len(b)*width)
	for column, e := range x {
		answer := skip * e
		for row := range b {
			state[row*width+column] = state[row*width+column]*decay + e*step*b[row]
			answer += state[row*width+column] * c[row]
		}
		y[column] = answer
	}
}
