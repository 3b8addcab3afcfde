package sampling

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

func reference(t *testing.T, logits []float32, s Settings) int32 {
	t.Helper()
	var values []*op.Value
	var arrays []op.Array
	for _, row := range [][]float32{logits, s[:]} {
		a := op.NewArray(tensor.F32, tensor.Shape{1, len(row)})
		for i, x := range row {
			a.Data[i] = float64(x)
		}
		values, arrays = append(values, &op.Value{Type: a.Type, Shape: a.Shape}), append(arrays, a)
	}
	node, err := op.NewNode(op.Sample{}, values...)
	if err != nil {
		t.Fatal(err)
	}
	out, err := op.Eval(node, nil, arrays)
	if err != nil {
		t.Fatal(err)
	}
	return int32(out[0].Data[0])
}

func normal(random *rand.Rand, n int, spread float64) []float32 {
	logits := make([]float32, n)
	for i := range logits {
		logits[i] = float32(random.NormFloat64() * spread)
	}
	return logits
}

func TestAgainstReference(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	oneOf := func(choices ...float64) float32 { return float32(choices[random.IntN(len(choices))]) }
	sampler := New(3000)
	for range 4000 {
		logits := normal(random, int(oneOf(1, 2, 7, 100, 100, 3000)), float64(oneOf(0, 0.01, 3, 50)))
		if random.IntN(3) == 0 { // ties
			for i, x := range logits {
				logits[i] = float32(math.Round(float64(x)))
			}
		}
		for range random.IntN(4) {
			logits[random.IntN(len(logits))] = oneOf(math.Inf(-1), -3e38)
		}
		if random.IntN(10) == 0 {
			logits[random.IntN(len(logits))] = oneOf(math.NaN(), math.Inf(1))
		}
		s := Settings{
			op.SampleTemperature: oneOf(0, 1e-30, 0.3, 1, 1, 2, 1e6),
			op.SampleTopK:        oneOf(0, 0, 1, 2.5, 40, 2999, 1e9),
			op.SampleTopP:        oneOf(0, 1e-9, 0.513, 0.9517, 1),
			op.SampleMinP:        oneOf(0, 0, 0.05, 1, 2),
			op.SampleDraw:        random.Float32(),
			op.SampleFinite:      oneOf(0, 0, 0, 1),
		}
		if got, want := sampler.Sample(logits, s), reference(t, logits, s); got != want {
			t.Fatalf("%+v over %d logits: got %d, want %d", s, len(logits), got, want)
		}
	}
}

func TestExtremeDrawsPickSurvivors(t *testing.T) {
	logits := []float32{-5, 1, 1, -5}
	for draw, want := range map[float32]int32{0: 1, math.Nextafter32(1, 0): 2, 1: 2} {
		if got := New(4).Sample(logits, Settings{op.SampleTemperature: 1, op.SampleTopK: 2, op.SampleDraw: draw}); got != want {
			t.Errorf("draw %v: got %d, want %d", draw, got, want)
		}
	}
}

func TestLogSumExp(t *testing.T) {
	logits := normal(rand.New(rand.NewPCG(3, 4)), 5000, 8)
	sum := 0.0
	for _, x := range logits {
		sum += math.Exp(float64(x))
	}
	if got := LogSumExp(append(logits, float32(math.NaN()), float32(math.Inf(-1)))); math.Abs(got-math.Log(sum)) > 1e-8 {
		t.Errorf("got %v, want %v", got, math.Log(sum))
	}
}

var typical = []struct {
	name     string
	Settings Settings
}{
	{"greedy", Settings{}},
	{"temperature", Settings{op.SampleTemperature: 1, op.SampleDraw: 0.5}},
	{"top-p", Settings{op.SampleTemperature: 1, op.SampleTopP: 0.95, op.SampleDraw: 0.5}},
	{"all-filters", Settings{op.SampleTemperature: 0.8, op.SampleTopK: 40, op.SampleTopP: 0.95, op.SampleMinP: 0.05, op.SampleDraw: 0.5}},
}

func TestNoAllocationOrChange(t *testing.T) {
	logits := normal(rand.New(rand.NewPCG(5, 6)), 1000, 3)
	sampler, original := New(len(logits)), slices.Clone(logits)
	for _, c := range typical {
		if n := testing.AllocsPerRun(10, func() { sampler.Sample(logits, c.Settings) }); n != 0 || !slices.Equal(logits, original) {
			t.Errorf("%s: %v allocations, or changed logits", c.name, n)
		}
	}
}

func BenchmarkSample(b *testing.B) {
	logits := normal(rand.New(rand.NewPCG(5, 6)), 128256, 3)
	sampler := New(len(logits))
	for _, c := range typical {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				sampler.Sample(logits, c.Settings)
			}
		})
	}
}
