package draft

import (
	"math"
	"slices"
	"time"

	"github.com/heddle/heddle/backend"
)

// Costs say how long steps take, where a step of one row takes 1. In the zero value, rows are free.
type Costs struct {
	extra   []float64 // for each number of rows, beyond the 1
	scale   float64   // of extra
	drafter float64   // a pass of a [Model], over a step with as many rows

	Exact     bool // a row's result does not depend on its batch
	Recurrent bool // a rejection rolls the whole step back
}

// mostRows is the size of the tables. A batch of more rows is taken to be full.
const mostRows = 64

// step returns the time of a step with so many rows.
func (c *Costs) step(rows int) float64 {
	if c.extra == nil {
		return 1
	}
	return 1 + c.scale*c.extra[min(rows, mostRows)]
}

// pass returns the time of a pass of a [Model] with so many rows.
func (c *Costs) pass(rows int) float64 { return c.drafter * c.step(rows) }

// row returns the mean time of the next few rows in a step that has so many.
func (c *Costs) row(rows int) float64 {
	const few = 7
	rows = min(rows, mostRows-few)
	return (c.step(rows+few) - c.step(rows)) / few
}

// A curve is the time of a dense model's steps at some numbers of rows, and is straight between them.
type curve []struct {
	rows int
	time float64
}

var (
	onAVX512 = curve{{1, 1}, {2, 1.12}, {3, 1.22}, {4, 1.24}, {5, 1.58}, {8, 1.62}, {9, 2.1}, {11, 2.35}, {12, 2.4}, {13, 2.8}, {16, 2.85}, {17, 3.4}, {24, 4.2}, {mostRows, 11}}
	onHopper = curve{{1, 1}, {2, 1.07}, {3, 1.17}, {8, 1.33}, {16, 1.4}, {17, 1.65}, {32, 1.74}, {mostRows, 2.3}}
	// Any other device is taken to be like the slowest that has been measured, a CPU with AVX2.
	onOthers = curve{{1, 1}, {2, 1.15}, {3, 1.5}, {4, 1.52}, {5, 2}, {6, 2.2}, {7, 2.7}, {8, 2.72}, {mostRows, 21}}
)

func (c curve) at(rows int) float64 {
	i := 1
	for c[i].rows < rows {
		i++
	}
	from, to := c[i-1], c[i]
	return from.time + (to.time-from.time)*float64(rows-from.rows)/float64(to.rows-from.rows)
}

// A Shape is what the costs of a model's rows depend on.
type Shape struct {
	Experts, Chosen int     // in a layer of a mixture, and for each token
	Routed          float64 // the experts' share of the weights that one token reads
	Recurrent       bool

	// The weights and the layers of a [Model]'s network, over the target's.
	DrafterWeights, DrafterLayers float64
}

const (
	// On the CPU, a small model takes so much longer for each weight.
	smallRowsCost = 1.5
	// On a GPU, this share of a step goes by its layers rather than its weights,
	// and any pass takes a trip to the device.
	latencyShare, launchCost = 0.3, 0.03
)

// Estimate returns the costs of a model on some devices, without running anything.
func Estimate(devices []backend.Info, m Shape) Costs {
	c := Costs{extra: make([]float64, mostRows+1), scale: 1, Exact: true, Recurrent: m.Recurrent}
	for _, d := range devices {
		has := func(features ...string) bool {
			return slices.ContainsFunc(features, func(f string) bool { return slices.Contains(d.Features, f) })
		}
		dense, routed := onOthers, m.Routed
		if has("sm_90a") {
			dense, routed = onHopper, routed/2 // half of a mixture's step is latency there
		} else if has("avx512", "amx", "amx-prefill") {
			dense = onAVX512
		}
		drafter := smallRowsCost * m.DrafterWeights
		if !d.Host {
			drafter = (1-latencyShare)*m.DrafterWeights + latencyShare*m.DrafterLayers + launchCost
		}
		c.drafter = max(c.drafter, drafter)
		c.Exact = c.Exact && d.Host && !has("amx-prefill")
		for rows := 1; rows <= mostRows; rows++ {
			t := dense.at(rows)
			if m.Experts > 0 { // more rows read more experts
				share := float64(m.Chosen) / float64(m.Experts)
				t += routed * max((1-math.Pow(1-share, float64(rows)))/share-t, 0)
			}
			c.extra[rows] = max(c.extra[rows], t-1)
		}
	}
	return c
}

// A learner corrects an estimate by the clock. Each correction is by a fixed small factor, up
// or down, so the costs follow the median and a step that was interrupted does little harm.
type learner struct {
	Costs
	prior Costs

	// The latest step.
	streams, rows int
	took          time.Duration
}

const (
	correction = 1.05
	// The scale stays within these, so that the best drafts are still tried and timed.
	leastScale, mostScale = 0.2, 4
	// leastContrast is the difference between two steps that stands out from the noise.
	leastContrast = 1.1
)

func newLearner(c Costs) learner { return learner{Costs: c, prior: c} }

// timeStep compares a step with the one before it, since the depth and the machine's load change slowly.
func (l *learner) timeStep(streams, rows int, took time.Duration) {
	expected, seen := l.step(rows)/l.step(l.rows), float64(took)/float64(l.took)
	contrast := l.prior.step(rows) / l.prior.step(l.rows)
	if streams == l.streams && max(contrast, 1/contrast) >= leastContrast {
		l.scale = min(max(corrected(l.scale, seen > expected == (rows > l.rows)), leastScale), mostScale)
	}
	l.streams, l.rows, l.took = streams, rows, took
}

// timePass compares a pass with the step before it. One that reads much text is not typical.
func (l *learner) timePass(rows int, took time.Duration) {
	if l.took > 0 && rows <= 2*l.streams {
		l.drafter = corrected(l.drafter, float64(took)/float64(l.took) > l.pass(rows)/l.step(l.rows))
	}
}

func corrected(x float64, up bool) float64 {
	if up {
		return x * correction
	}
	return x / correction
}
