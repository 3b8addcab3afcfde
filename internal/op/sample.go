package op

import (
	"math"
	"slices"

	"github.com/heddle/heddle/tensor"
)

// Sample draws an I32 index [rows] from each row of logits [rows, vocabulary].
// Its second operand [rows, SampleSettings] holds each row's settings.
//
// A token's weight is exp((logit - greatest) / temperature). The filters apply in the order below, and each keeps or drops equal
// logits together. The result is the first token, in the vocabulary's order, at
// which the running weight of the survivors passes draw × their total. It is -1
// for a row that holds NaN or +Inf, or no finite logit.
type Sample struct{}

// The columns of a [Sample]'s settings.
const (
	SampleTemperature = iota // at 0 or less, the first greatest wins
	SampleTopK               // keeps logits no less than the k-th greatest; off below 1
	SampleTopP               // keeps a token if greater ones weigh under p × the total; off outside (0, 1)
	SampleMinP               // keeps weights no less than min(p, 1)
	SampleDraw               // uniform in [0, 1)
	SampleFinite             // unless it is 0, a logit of -Inf gives -1 too
	SampleSettings
)

func (Sample) infer(in []*Value) []*Value {
	logits := in[0]
	needType(tensor.F32, logits)
	needRank(2, logits)
	needShape(in[1], tensor.F32, logits.Dim, logits.Shape[0], SampleSettings)
	return result(tensor.I32, logits.Dim, logits.Shape[0])
}

func (Sample) eval(in, out []Array) {
	for r := range out[0].Data {
		out[0].Data[r] = float64(sample(in[0].row(r), in[1].row(r)))
	}
}

func sample(logits, settings []float64) int {
	greatest, temperature := slices.Max(logits), settings[SampleTemperature]
	if math.IsNaN(greatest) || math.IsInf(greatest, 0) || settings[SampleFinite] != 0 && math.IsInf(slices.Min(logits), -1) {
		return -1
	}
	if !(temperature > 0) {
		return slices.Index(logits, greatest)
	}
	weight := func(logit float64) float64 { return math.Exp((logit - greatest) / temperature) }
	ranked := slices.SortedFunc(slices.Values(logits), descending)
	total := func(floor float64) (sum float64) {
		for _, x := range ranked {
			sum += choose(x >= floor, weight(x), 0)
		}
		return sum
	}

	floor := math.Inf(-1)
	if k := settings[SampleTopK]; k >= 1 && k < float64(len(ranked)) {
		floor = ranked[int(k)-1]
	}
	if p := settings[SampleTopP]; p > 0 && p < 1 {
		floor = max(floor, ranked[passing(ranked, weight, p*total(floor))])
	}
	if p := settings[SampleMinP]; p > 0 {
		floor = max(floor, greatest+temperature*math.Log(min(p, 1)))
	}
	survivor := func(x float64) float64 { return choose(x >= floor, weight(x), 0) }
	return passing(logits, survivor, math.Nextafter(settings[SampleDraw]*total(floor), math.Inf(1)))
}

// passing returns the first index at which the running weight reaches goal, or
// the last index that has any weight.
func passing(logits []float64, weight func(float64) float64, goal float64) (index int) {
	sum := 0.0
	for i, x := range logits {
		if w := weight(x); w > 0 {
			index, sum = i, sum+w
			if sum >= goal {
				break
			}
		}
	}
	return index
}
