// Package pipeline cuts a program into stages.
package pipeline

import (
	"math"
	"slices"

	"github.com/heddle/heddle/internal/op"
)

// slack is how far a cut may stray from its share to find a narrower place, as a
// fraction of an even stage.
const slack = 1.0 / 8

// Cut returns the number of nodes before the end of each stage. A stage holds
// about its share of the weights and states, and ends where few bytes are live.
func Cut(p *op.Program, shares []float64) (ends []int) {
	load, live := survey(p)
	total, sum, start := load[len(p.Nodes)], 0.0, 0
	for _, share := range shares {
		sum += share
	}
	reached := 0.0
	for _, share := range shares[:len(shares)-1] {
		reached += share
		miss := func(cut int) float64 { return math.Abs(load[cut] - total*reached/sum) }
		// Among the cuts that are near enough, the narrowest wins, and then the nearest.
		rank := func(cut int) []float64 {
			return []float64{max(miss(cut), slack*total/float64(len(shares))), live[cut], miss(cut)}
		}
		best := start
		for cut := start; cut < len(load); cut++ {
			if !math.IsInf(live[cut], 1) && slices.Compare(rank(cut), rank(best)) < 0 {
				best = cut
			}
		}
		ends, start = append(ends, best), best
	}
	return append(ends, len(p.Nodes))
}

// survey returns, for a cut before each node and after the last, the bytes that
// are resident before it and the bytes that cross it. A state cannot cross.
func survey(p *op.Program) (load, live []float64) {
	load, live = make([]float64, len(p.Nodes)+1), make([]float64, len(p.Nodes)+1)
	reach := map[*op.Value]int{} // the last cut at which a value has been counted
	for i, n := range p.Nodes {
		load[i+1] = load[i] + 1 // so that a program without weights is cut by its nodes
		for _, v := range n.In {
			bytes := float64(v.Bytes())
			if v.State != nil {
				v, bytes = v.State, math.Inf(1)
			}
			from, seen := reach[v]
			if !seen && (v.Source != nil || v.State != nil) {
				load[i+1] += float64(v.Bytes())
			}
			for cut := from + 1; seen && cut <= i; cut++ {
				live[cut] += bytes
			}
			if seen || v.State != nil {
				reach[v] = i
			}
		}
		for _, v := range n.Out {
			reach[v] = i
		}
	}
	return load, live
}
