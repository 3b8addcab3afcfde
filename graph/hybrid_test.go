package graph_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/refdevice"
	"github.com/heddle/heddle/tensor"
)

// A hybrid is a recurrent layer and a mixture of experts.
type hybrid struct {
	*graph.Graph
	x, y  graph.Value
	slots graph.Slots
}

const hybridWidth = 32

func newHybrid() hybrid {
	h, seed := hybrid{Graph: graph.New()}, uint64(0)
	weight := func(shape ...int) graph.Value {
		seed++
		return h.Weight(random(seed, 0.2, shape...))
	}
	tokens := h.Dim(6)
	h.x = h.Input(tensor.F32, tokens, hybridWidth)
	h.slots = graph.Slots{From: h.Input(tensor.I32, tokens), To: h.Input(tensor.I32, tokens)}
	rows := h.x.Linear(weight(48, hybridWidth)).ShortConv(weight(48, 4), h.State(graph.NewRecurrence(3, 3, 48)), h.slots, nil)
	decay, rate := h.x.Linear(weight(4, hybridWidth)).Softplus().Neg(), h.x.Linear(weight(4, hybridWidth)).Sigmoid()
	mixed := rows.GatedDelta(decay, rate, h.State(graph.NewRecurrence(3, 4, 8, 8)), h.slots, 1e-6)
	x := h.x.Add(mixed.Reshape(-1, hybridWidth).Mul(h.x.Linear(weight(hybridWidth, hybridWidth))).Linear(weight(hybridWidth, hybridWidth)))
	scores, chosen := x.Linear(weight(5, hybridWidth)).TopK(2)
	h.y = x.Add(x.Experts(chosen, scores.Softmax(), weight(5, 10, hybridWidth), weight(5, 10, hybridWidth), weight(5, hybridWidth, 10),
		&graph.ExpertsOptions{Gating: graph.GateClamped, GateBias: weight(5, 10), UpBias: weight(5, 10), DownBias: weight(5, hybridWidth)}))
	return h
}

func TestSplitHybrid(t *testing.T) {
	h := newHybrid()
	for _, split := range []graph.Split{{Shares: []float64{1, 1}}, {Shares: []float64{3, 1, 1}}, {Shares: []float64{1, 1}, Stages: 2}} {
		for _, teams := range []bool{false, true} {
			t.Run(fmt.Sprint(split.Shares, split.Stages, teams), func(t *testing.T) {
				devices := references(len(split.Shares), teams)
				split.Peers = devices[1:]
				got, want := newRunner(t, h.Graph, devices[0], &graph.Options{Split: split}, h.y), newRunner(t, h.Graph, &refdevice.Device{}, nil, h.y)
				for i, slots := range [][2][]int32{{{-1, 0, 0, -1}, {0, 0, 0, 1}}, {{0, 1, 1}, {2, 1, 1}}, {{0}, {1}}} {
					for _, r := range []*graph.Runner{got, want} {
						check(t, errors.Join(graph.Set(r, h.slots.From, slots[0]), graph.Set(r, h.slots.To, slots[1])))
						run(t, r, h.x, random(uint64(i), 1, len(slots[0]), hybridWidth))
					}
					wantClose(t, must(got.Tensor(h.y)), must(want.Tensor(h.y)), 1e-5)
				}
			})
		}
	}
}

func TestEachDeviceRoutesForItself(t *testing.T) {
	h, devices := newHybrid(), references(2, true)
	p := must(h.Compile(t.Context(), devices[0], &graph.Options{Split: graph.Split{Peers: devices[1:]}}, h.y))
	defer p.Close()
	listing := p.String()
	if mixture := listing[strings.Index(listing, "AllReduce"):]; strings.Contains(mixture, "Concat") || strings.Count(mixture, "Experts") != 2 {
		t.Errorf("the experts are not divided, or the routing is collected:\n%s", listing)
	}
}

func TestEachDeviceMixesResidualStreamsForItself(t *testing.T) {
	const streams, width, rank = 4, 2048, 8
	g, devices := graph.New(), references(2, true)
	x := g.Input(tensor.F32, 2, streams*width)
	gates := x.Linear(g.Weight(random(1, 0.2, rank, streams*width))).SiLU().Linear(g.Weight(random(2, 0.2, streams*width, rank)))
	mixed, shares := gates.Sigmoid().Mul(x).Reshape(-1, streams, width).Mean(1), x.Linear(g.Weight(random(3, 0.2, streams, streams*width)))
	p := must(g.Compile(t.Context(), devices[0], &graph.Options{Split: graph.Split{Peers: devices[1:]}}, mixed, shares))
	defer p.Close()
	if listing := p.String(); strings.Contains(listing, "AllReduce") || strings.Contains(listing, "Concat") {
		t.Errorf("parts are collected:\n%s", listing)
	}
}

func TestOnlyItsOpReadsARecurrentState(t *testing.T) {
	g := graph.New()
	g.State(graph.NewRecurrence(2, 3, 4)).Exp()
	if err := g.Err(); err == nil || !strings.Contains(err.Error(), "only its own op") {
		t.Error(err)
	}
}
