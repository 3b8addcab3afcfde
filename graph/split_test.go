package graph_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/refdevice"
	"github.com/heddle/heddle/tensor"
)

// A decoder has four layers, with 8 heads on 4 KV heads, and a tied output.
type decoder struct {
	*graph.Graph
	tokens, logits graph.Value
	batch          graph.Batch
}

const decoderWidth, decoderLayers, vocabulary = 128, 4, 50

func newDecoder() decoder {
	d, seed := decoder{Graph: graph.New()}, uint64(0)
	weight := func(rows, columns int) graph.Value {
		seed++
		return d.Weight(quantized(tensor.Q8_0, random(seed, 1/math.Sqrt(float64(columns)), rows, columns)))
	}
	count := d.Dim(8)
	d.tokens = d.Input(tensor.I32, count)
	d.batch = graph.Batch{Sequences: d.Input(tensor.I32, count), Positions: d.Input(tensor.I32, count), Pages: graph.Const(d.Graph, []int32{1, 0}, 1, 2)}
	table, scale, frequencies := weight(vocabulary, decoderWidth), d.Weight(random(0, 1, decoderWidth)), d.Weight(random(0, 1, 8))
	x := table.Gather(0, d.tokens)
	for range decoderLayers {
		h := x.RMSNorm(scale, 1e-5)
		heads := func(n int) graph.Value { return h.Linear(weight(16*n, decoderWidth)).Reshape(-1, n, 16) }
		q, k := heads(8).RoPE(d.batch.Positions, frequencies, nil), heads(4).RoPE(d.batch.Positions, frequencies, nil)
		cache := d.State(graph.NewCache(2, 4, 16)).WriteCache(k, heads(4), d.batch)
		x = x.Add(q.PagedAttention(cache, d.batch, nil).Reshape(-1, decoderWidth).Linear(weight(decoderWidth, decoderWidth)))
		h = x.RMSNorm(scale, 1e-5)
		x = x.Add(h.Linear(weight(160, decoderWidth)).SiLU().Mul(h.Linear(weight(160, decoderWidth))).Linear(weight(decoderWidth, 160)))
	}
	d.logits = x.Linear(table)
	return d
}

// feed sets the next tokens of one sequence.
func (d decoder) feed(t *testing.T, r *graph.Runner, position int, tokens ...int32) {
	positions := make([]int32, len(tokens))
	for i := range positions {
		positions[i] = int32(position + i)
	}
	check(t, errors.Join(graph.Set(r, d.tokens, tokens), graph.Set(r, d.batch.Positions, positions), graph.Set(r, d.batch.Sequences, make([]int32, len(tokens)))))
}

func references(n int, teams bool) (devices []backend.Device) {
	for i := range n {
		devices = append(devices, &refdevice.Device{Name: fmt.Sprint("d", i), Teams: teams})
	}
	return devices
}

func TestSplitDecoder(t *testing.T) {
	d := newDecoder()
	whole := must(d.Plan(&refdevice.Device{}, nil, d.logits))[0]
	for _, split := range []graph.Split{
		{Shares: []float64{1, 1}}, {Shares: []float64{3, 1}}, {Shares: []float64{1, 1, 1}}, {Shares: []float64{1, 1, 1, 1, 1, 1}},
		{Shares: []float64{0, 1, 1}}, {Shares: []float64{1, 1}, Stages: 2}, {Shares: []float64{1, 1, 1, 1}, Stages: 2},
	} {
		for _, teams := range []bool{false, true} {
			t.Run(fmt.Sprint(split.Shares, split.Stages, teams), func(t *testing.T) {
				devices := references(len(split.Shares), teams)
				split.Peers = devices[1:]
				options := &graph.Options{Split: split}
				got, want := newRunner(t, d.Graph, devices[0], options, d.logits), newRunner(t, d.Graph, &refdevice.Device{}, nil, d.logits)
				for i, tokens := range [][]int32{{0, 49, 24, 25, 7}, {30}, {}} {
					for _, r := range []*graph.Runner{got, want} {
						d.feed(t, r, 5*i, tokens...)
						run(t, r)
					}
					// A key that rounds the other way in the cache moves by a part in 2,000.
					wantClose(t, must(got.Tensor(d.logits)), must(want.Tensor(d.logits)), 2e-3)
				}
				for _, token := range []int32{-1, vocabulary, math.MinInt32} {
					if d.feed(t, got, 6, token); !errors.Is(got.Run(t.Context()), backend.ErrIndex) {
						t.Errorf("the token %d was accepted", token)
					}
				}

				var weights, state int64
				for _, m := range must(d.Plan(devices[0], options, d.logits)) {
					weights, state = weights+m.Weights, state+m.State
				}
				if state != whole.State || weights > whole.Weights*21/20 {
					t.Errorf("the parts take %d bytes of weights and %d of cache; whole, they are %+v", weights, state, whole)
				}
			})
		}
	}
}

// deltaLayer is a recurrent layer with two value heads for each key head. With grouped set, its
// output matrix wants those of a key head together, as Qwen3-Next's does.
func deltaLayer(keyHeads, keySize, valueSize int, grouped bool) (g *graph.Graph, x, y, out graph.Value) {
	const width, taps, tokens = 32, 4, 5
	g, heads, seed := graph.New(), 2*keyHeads, uint64(0)
	channels := 2*keyHeads*keySize + heads*valueSize
	linear := func(x graph.Value, rows int) graph.Value {
		seed++
		return x.Linear(g.Weight(quantized(tensor.Q8_0, random(seed, 0.2, rows, x.Size(-1)))))
	}
	x = g.Input(tensor.F32, tokens, width)
	slots := graph.Slots{From: graph.Const(g, []int32{-1, 0, 0, -1, 1}, tokens), To: graph.Const(g, []int32{0, 0, 0, 1, 1}, tokens)}
	rows := linear(x, channels).ShortConv(g.Weight(random(0, 1, channels, taps)), g.State(graph.NewRecurrence(2, taps-1, channels)), slots, nil)
	rate := x.Slice(1, 0, heads).Sigmoid() // whole, so that each device must pick its heads
	y = rows.GatedDelta(linear(x, heads).Softplus().Neg(), rate, g.State(graph.NewRecurrence(2, heads, keySize, valueSize)), slots, 1e-6)
	if out = y; grouped {
		out = y.Reshape(tokens, 2, keyHeads, valueSize).Transpose(0, 2, 1, 3)
	}
	return g, x, y, linear(out.Reshape(tokens, -1).Mul(linear(x, heads*valueSize)), width)
}

func TestSplitRecurrenceByHeads(t *testing.T) {
	for _, c := range []struct {
		keyHeads, keySize, valueSize int
		grouped, divided             bool
	}{
		{6, 16, 16, false, true}, {6, 16, 16, true, true}, {3, 16, 16, true, true},
		{3, 16, 16, false, false}, // a block of the output matrix spans two rounds of heads
		{4, 8, 16, false, false},
	} {
		for _, shares := range [][]float64{{1, 1}, {1, 2, 1}, {1, 1, 1, 1, 1}} {
			t.Run(fmt.Sprint(c, shares), func(t *testing.T) {
				g, x, y, out := deltaLayer(c.keyHeads, c.keySize, c.valueSize, c.grouped)
				devices := references(len(shares), true)
				options := &graph.Options{Split: graph.Split{Peers: devices[1:], Shares: shares}}
				got, want := newRunner(t, g, devices[0], options, y, out), newRunner(t, g, &refdevice.Device{}, nil, y, out)
				for _, r := range []*graph.Runner{got, want} {
					check(t, r.SetTensor(x, random(9, 1, 5, 32)))
					run(t, r)
				}
				wantClose(t, must(got.Tensor(y)), must(want.Tensor(y)), 1e-5)
				wantClose(t, must(got.Tensor(out)), must(want.Tensor(out)), 1e-5)

				p := must(g.Compile(t.Context(), devices[0], options, out))
				defer p.Close()
				plan, whole := must(g.Plan(devices[0], options, out)), must(g.Plan(&refdevice.Device{}, nil, out))[0].State
				var state int64
				for _, m := range plan {
					state += m.State
				}
				// Each buffer is aligned, which is far less than a second copy.
				if divided := state < whole*5/4 && plan[0].State < whole*3/4 && !strings.Contains(p.String(), "Concat"); divided != c.divided {
					t.Errorf("the states take %d bytes, and %d whole, in\n%v", state, whole, p)
				}
			})
		}
	}
}

func TestTeamSumsTwiceALayer(t *testing.T) {
	d, devices := newDecoder(), references(2, true)
	p := must(d.Compile(t.Context(), devices[0], &graph.Options{Split: graph.Split{Peers: devices[1:]}}, d.logits))
	defer p.Close()
	if got, want := strings.Count(p.String(), "AllReduce"), 2*(1+2*decoderLayers); got != want || strings.Count(p.String(), "Concat") != 1 {
		t.Errorf("want %d AllReduce nodes and one Concat in\n%v", want, p)
	}
}

func TestPipelineCutsAtTheResidual(t *testing.T) {
	d, devices := newDecoder(), references(2, false)
	plan := must(d.Plan(devices[0], &graph.Options{Split: graph.Split{Peers: devices[1:], Stages: 2}}, d.logits))
	const residual, index, logits = 8 * decoderWidth * 4, 8 * 4, 8 * vocabulary * 4
	if plan[0].Scratch != 3*index+residual || plan[1].Scratch != residual+2*index+logits || plan[0].State != plan[1].State {
		t.Errorf("the plan is %+v", plan)
	}
}

func TestMicroBatchesOverlap(t *testing.T) {
	d, devices := newDecoder(), references(2, false)
	// The first batch cannot leave the second device until the next has been through the first.
	firstStage, secondStage, released := 0, 0, make(chan struct{})
	devices[0].(*refdevice.Device).Spoil = func(v *backend.Value, _ []float64) {
		if v.State == nil {
			if firstStage++; firstStage == 2 {
				close(released)
			}
		}
	}
	devices[1].(*refdevice.Device).Spoil = func(*backend.Value, []float64) {
		if secondStage++; secondStage == 1 {
			<-released
		}
	}
	p := must(d.Compile(t.Context(), devices[0], &graph.Options{Split: graph.Split{Peers: devices[1:], Stages: 2}}, d.logits))
	defer p.Close()
	first := must(p.NewRunner())
	defer first.Close()
	second := must(p.NewRunner(first))
	defer second.Close()

	alone := newRunner(t, d.Graph, &refdevice.Device{}, nil, d.logits)
	runners := []*graph.Runner{first, second}
	for i := range 6 {
		r := runners[i%2]
		if i >= 2 {
			check(t, r.Wait())
		}
		d.feed(t, r, 3*i, int32(i), 9, 40)
		check(t, r.Start(t.Context(), runners[1-i%2]))
		d.feed(t, alone, 3*i, int32(i), 9, 40)
		run(t, alone)
	}
	check(t, errors.Join(first.Wait(), second.Wait()))
	wantClose(t, must(second.Tensor(d.logits)), must(alone.Tensor(d.logits)), 0)
}

func TestPlaceByHand(t *testing.T) {
	devices := references(3, false)
	g := graph.New()
	x := g.Input(tensor.F32, 2)
	g.Place(devices[1], devices[2])
	y := x.Linear(graph.Const(g, []float32{1, 2, 3, 4}, 2, 2))
	g.Place()
	y = y.Neg()
	p := must(g.Compile(t.Context(), devices[0], nil, y))
	defer p.Close()
	var placed []string
	for line := range strings.Lines(p.String()) {
		if fields := strings.Fields(line); strings.Contains(line, "(") {
			placed = append(placed, fields[2][:3]+" "+fields[len(fields)-1])
		}
	}
	if !slices.Equal(placed, []string{"Lin d1", "Lin d2", "Con d1", "Neg d0"}) {
		t.Errorf("got\n%v", p)
	}
	r := newRunner(t, g, devices[0], nil, y)
	run(t, r, x, []float32{1, 10})
	wantValues[float32](t, r, y, -21, -43)
}

func TestBadSplits(t *testing.T) {
	d, devices := newDecoder(), references(3, false)
	for want, split := range map[string]graph.Split{
		"listed twice":     {Peers: devices},
		"nil":              {Peers: []backend.Device{nil}},
		"must be 3 finite": {Peers: devices[1:], Shares: []float64{1, math.NaN(), 1}},
		"must be 2 finite": {Peers: devices[2:], Shares: []float64{1}},
		"into 2 stages":    {Peers: devices[1:], Stages: 2},
	} {
		_, err := d.Plan(devices[0], &graph.Options{Split: split}, d.logits)
		wantError(t, err, want)
	}
}

type smallDevice struct {
	*refdevice.Device
	free int64
	pool string
}

func (d smallDevice) Info() backend.Info {
	return backend.Info{Name: "small", FreeMemory: d.free, Pool: d.pool}
}

func TestFit(t *testing.T) {
	d := newDecoder()
	whole := must(d.Plan(&refdevice.Device{}, nil, d.logits))[0]
	total := whole.Weights + whole.State + whole.Scratch
	small := func(fraction float64) backend.Device {
		return smallDevice{&refdevice.Device{}, int64(fraction * float64(total)), ""}
	}

	devices := []backend.Device{small(0.4), small(0.4), small(2)}
	split := must(d.Fit(devices, d.logits))
	for i, m := range must(d.Plan(devices[0], &graph.Options{Split: split}, d.logits)) {
		if used, free := m.Weights+m.State+m.Scratch, m.Device.Info().FreeMemory; used > free || i < 2 && used < free/2 {
			t.Errorf("device %d takes %d of its %d bytes", i, used, free)
		}
	}
	_, err := d.Fit(devices[:2], d.logits)
	if _, ok := errors.AsType[*backend.MemoryError](err); !ok {
		t.Errorf("got %v, want a MemoryError", err)
	}

	for other, fits := range map[string]bool{"card": true, backend.HostPool: false} {
		pair := []backend.Device{smallDevice{&refdevice.Device{}, total * 9 / 10, other}, smallDevice{&refdevice.Device{}, total * 9 / 10, backend.HostPool}}
		if _, err := d.Fit(pair, d.logits); (err == nil) != fits {
			t.Errorf("with the pools %q and %q: %v", other, backend.HostPool, err)
		}
	}
}

func TestHostDevicesShareBuffers(t *testing.T) {
	first, second := openCPU(t), openCPU(t)
	g := graph.New()
	x := g.Input(tensor.F32, g.Dim(4))
	y := x.Neg()
	g.Place(second)
	y = y.Mul(x)
	if plan := must(g.Plan(first, nil, y)); plan[0].Scratch-plan[1].Scratch != 16 {
		t.Errorf("want two buffers on the first device and one on the second: %+v", plan)
	}
	r := newRunner(t, g, first, nil, y)
	in := must(graph.View[float32](r, x))
	copy(in, []float32{2, 3})
	run(t, r, x, in[:2])
	if out := must(graph.View[float32](r, y)); out[0] != -4 || out[1] != -9 {
		t.Errorf("got %v", out)
	}
	check(t, first.Close())
	if err := r.Run(t.Context()); !errors.Is(err, backend.ErrClosed) {
		t.Errorf("got %v, want ErrClosed", err)
	}

	_, err := g.Plan(&refdevice.Device{Name: "plain"}, &graph.Options{Memory: backend.Managed}, y)
	wantError(t, err, "plain does not offer managed memory")
}
