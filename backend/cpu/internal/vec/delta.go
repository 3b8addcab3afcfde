package vec

import "unsafe"

// DeltaWidth returns the number of columns for which [Kernels.Delta] is fastest.
func (k *Kernels) DeltaWidth() int { return 2 * k.PanelWidth }

// Delta takes a step of the gated delta rule on a state [len(key), len(value)],
//
//	state = decay × state + key ⊗ rate × (value - decay × key·state)
//
// and replaces value by query·state. overlap must be query·key. A column's result
// does not depend on the others.
func (k *Kernels) Delta(state, value, query, key []float32, decay, rate, overlap float32) {
	k.delta(&state[:len(key)*len(value)][0], value, query[:len(key)], key, decay, rate, overlap)
}

func portableDelta(corner *float32, value, query, key []float32, decay, rate, overlap float32) {
	width := len(value)
	state := unsafe.Slice(corner, len(key)*width)
	for column := range value {
		var recalled, answer float32
		for row, e := range key {
			recalled += state[row*width+column] * e
			answer += state[row*width+column] * query[row]
		}
		correction := (value[column] - recalled*decay) * rate
		value[column] = answer*decay + correction*overlap
		for row, e := range key {
			state[row*width+column] = state[row*width+column]*decay + correction*e
		}
	}
}
