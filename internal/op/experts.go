package op

import "github.com/heddle/heddle/tensor"

// Experts is a mixture of gated feed-forward networks. Its operands are x
// [tokens, width], the I32 experts that each token chose and their F32 shares
// [tokens, k], and the weights gate and up [experts, hidden, width] and down
// [experts, width, hidden], each of any float or block type. It gives
//
//	Σ share · down(Gating(gate(x), up(x)))
//
// A token may choose an expert twice. One that is out of range fails the run.
type Experts struct {
	Gating Gating
	Biased bool // adds the F32 weights [experts, hidden] that follow gate and up
}

// The operands of [Experts].
const (
	ExpertsInput = iota
	ExpertsChosen
	ExpertsShares
	ExpertsGate
	ExpertsUp
	ExpertsDown
	ExpertsGateBias
	ExpertsUpBias
)

// A Gating joins the results g and u of an expert's gate and up weights.
type Gating uint8

const (
	GateSiLU     Gating = iota // SiLU(g)·u
	GateGELUTanh               // GELUTanh(g)·u
	GateClamped                // g·sigmoid(ClampedSlope·g)·(u+1), with g and |u| at most ClampedLimit
	GateReLU                   // ReLU(g)·u, which is the square of ReLU if gate and up are one weight
	numGatings
)

// The constants of [GateClamped], which are gpt-oss's.
const (
	ClampedSlope = 1.702
	ClampedLimit = 7
)

func (a Gating) apply(g, u float64) float64 {
	switch a {
	case GateSiLU:
		return definitions[SiLU].apply(g, 0, 0) * u
	case GateReLU:
		return definitions[ReLU].apply(g, 0, 0) * u
	case GateGELUTanh:
		return definitions[GELUTanh].apply(g, 0, 0) * u
	}
	g, u = min(g, ClampedLimit), min(max(u, -ClampedLimit), ClampedLimit)
	return g * sigmoid(ClampedSlope*g) * (u + 1)
}

func (o Experts) infer(in []*Value) []*Value {
	x, chosen := in[ExpertsInput], in[ExpertsChosen]
	need(o.Gating < numGatings, "there is no gating %d", o.Gating)
	needRank(2, x, chosen)
	width, k := needRows(x), chosen.Shape[1]
	needShape(chosen, tensor.I32, x.Dim, x.Shape[0], k)
	needShape(in[ExpertsShares], tensor.F32, x.Dim, x.Shape[0], k)
	for i := ExpertsGate; i <= ExpertsDown; i++ {
		need(KeepsFileType(o, i, in[i]), "%v must be a float weight of three axes", in[i])
	}
	experts, hidden := in[ExpertsGate].Shape[0], in[ExpertsGate].Shape[1]
	for i, w := range in[ExpertsGate : ExpertsDown+1] {
		if ExpertsGate+i == ExpertsDown {
			needShape(w, w.Type, nil, experts, width, hidden)
		} else {
			needShape(w, w.Type, nil, experts, hidden, width)
		}
	}
	for _, bias := range in[ExpertsGateBias:] {
		need(bias.Source != nil, "the bias %v must be a weight", bias)
		needShape(bias, tensor.F32, nil, experts, hidden)
	}
	return like(x)
}

func (Experts) splits(n *Node) []Split {
	down := n.In[ExpertsDown]
	axes := []int{Whole, Whole, Whole, 1, 1, 2, 1, 1}
	return []Split{{axes[:len(n.In)], Summed, down.Shape[2] / down.Type.BlockSize()}}
}

func (o Experts) eval(in, out []Array) {
	x, gate, up, down := in[ExpertsInput], in[ExpertsGate], in[ExpertsUp], in[ExpertsDown]
	experts, width := gate.Shape[0], gate.Shape[2]
	hidden := make([]float64, gate.Shape[1])
	for t := range x.rows() {
		for k, choice := range in[ExpertsChosen].row(t) {
			e := checkIndex(choice, experts)
			for i := range hidden {
				row := e*len(hidden) + i
				g, u := dot(x.row(t), gate.row(row)), dot(x.row(t), up.row(row))
				if o.Biased {
					g, u = g+in[ExpertsGateBias].Data[row], u+in[ExpertsUpBias].Data[row]
				}
				hidden[i] = o.Gating.apply(g, u)
			}
			for i := range width {
				out[0].row(t)[i] += in[ExpertsShares].row(t)[k] * dot(hidden, down.row(e*width+i))
			}
		}
	}
}
