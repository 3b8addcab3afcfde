package op

import (
	"math"
	"slices"

	"github.com/heddle/heddle/tensor"
)

// Route chooses each token's experts, as DeepSeek's routers do. Its operand is the logits
// [tokens, experts], whose softmax or sigmoid is the scores. It gives the shares and the I32
// experts [tokens, K] that have the greatest scores, in the order of [TopK]. A share is
// Scale times the score.
type Route struct {
	K         int
	Sigmoid   bool
	Normalize bool // divides the shares by the sum of the K scores, plus RouteEpsilon
	Scale     float32

	// Biased adds an F32 operand [experts] to the scores, for the choice but not for the shares.
	Biased bool

	// The experts are in Groups runs of one length, and only those in the ChosenGroups best
	// may be chosen. A group counts as its best score, or with Sigmoid as the sum of its best two.
	Groups, ChosenGroups int
}

// RouteEpsilon keeps scores that are all zero from dividing by it.
const RouteEpsilon = 1e-20

// Leaders returns the number of scores by which a group counts.
func (o Route) Leaders() int {
	if o.Sigmoid {
		return 2
	}
	return 1
}

func (o Route) infer(in []*Value) []*Value {
	x := in[0]
	needRank(2, x)
	experts := needRows(x)
	need(0 < o.ChosenGroups && o.ChosenGroups <= o.Groups && experts%o.Groups == 0 && (o.Groups == 1 || experts/o.Groups >= o.Leaders()),
		"%d experts do not make %d groups of which %d are chosen", experts, o.Groups, o.ChosenGroups)
	most := experts / o.Groups * o.ChosenGroups
	need(0 < o.K && o.K <= most, "K must be from 1 to %d, not %d", most, o.K)
	if o.Biased {
		needShape(in[1], tensor.F32, nil, experts)
	}
	return append(result(tensor.F32, x.Dim, x.Shape[0], o.K), result(tensor.I32, x.Dim, x.Shape[0], o.K)...)
}

// ranked returns the indices of a row, from its greatest element down.
func ranked(row []float64) []int {
	order := make([]int, len(row))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(i, j int) int { return descending(row[i], row[j]) })
	return order
}

func (o Route) eval(in, out []Array) {
	for t := range in[0].rows() {
		scores := o.scores(in[0].row(t))
		biased := slices.Clone(scores)
		for i := 0; o.Biased && i < len(biased); i++ {
			biased[i] += in[1].Data[i]
		}
		size, groups := len(scores)/o.Groups, make([]float64, o.Groups)
		for g := range groups {
			for _, i := range ranked(biased[g*size:][:size])[:min(o.Leaders(), size)] {
				groups[g] += biased[g*size+i]
			}
		}
		best := ranked(groups)[:o.ChosenGroups]
		chosen := slices.DeleteFunc(ranked(biased), func(e int) bool { return !slices.Contains(best, e/size) })[:o.K]

		total := 1.0
		if o.Normalize {
			total = RouteEpsilon
			for _, e := range chosen {
				total += scores[e]
			}
		}
		for i, e := range chosen {
			out[0].row(t)[i], out[1].row(t)[i] = scores[e]/total*float64(o.Scale), float64(e)
		}
	}
}

func (o Route) scores(logits []float64) []float64 {
	scores, greatest, total := make([]float64, len(logits)), slices.Max(logits), 0.0
	for _, x := range logits {
		total += math.Exp(x - greatest)
	}
	for i, x := range logits {
		if scores[i] = math.Exp(x-greatest) / total; o.Sigmoid {
			scores[i] = sigmoid(x)
		}
	}
	return scores
}
