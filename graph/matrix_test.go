package graph_test

import (
	"context"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

// A table is a matrix with a runner that writes rows, and one that multiplies by them.
type table struct {
	places, rows, x, y graph.Value
	writer, reader     *graph.Runner
}

func newTable(t tester, state *graph.State, columns int) (m table) {
	device, write, read := openCPU(t), graph.New(), graph.New()
	count := write.Dim(1000)
	m.places, m.rows, m.x = write.Input(tensor.I32, count), write.Input(tensor.F32, count, columns), read.Input(tensor.F32, 1, columns)
	write.State(state).StoreRows(m.places, m.rows)
	m.y = m.x.Linear(read.State(state))
	m.writer = newRunner(t, write, device, nil)
	p := must(read.Compile(context.Background(), device, nil, m.y))
	defer p.Close()
	m.reader = must(p.NewRunner(m.writer))
	t.Cleanup(func() { check(t, m.reader.Close()) })
	return m
}

func TestAMatrixMultipliesAsAWeightDoes(t *testing.T) {
	const rows, columns = 70, 64
	x := random(1, 1, 1, columns)
	for _, typ := range []tensor.Type{tensor.F32, tensor.F16, tensor.BF16, tensor.Q8_0} {
		m, whole := newTable(t, graph.NewMatrix(typ, rows, columns), columns), make([]float32, rows*columns)
		// With AMX a 16-bit weight's product is rounded to BF16, and a matrix's never is.
		exact := &graph.Options{}
		if typ != tensor.Q8_0 {
			exact.Precision = backend.PrecisionFull
		}
		for step, places := range [][]int32{{}, {0, 1, 2}, {69, 33, 1}} {
			fresh := must(tensor.Data[float32](random(uint64(step), 1, len(places), columns)))
			for i, place := range places {
				copy(whole[place*columns:][:columns], fresh[i*columns:])
			}
			run(t, m.writer, m.places, places, m.rows, fresh)
			run(t, m.reader, m.x, x)

			g := graph.New()
			in := g.Input(tensor.F32, 1, columns)
			y := in.Linear(g.Weight(quantized(typ, must(tensor.New(whole, rows, columns)))))
			r := newRunner(t, g, openCPU(t), exact, y)
			run(t, r, in, x)
			wantClose(t, must(m.reader.Tensor(m.y)), must(r.Tensor(y)), 1e-6)
		}
	}
}

// BenchmarkSearch multiplies one query by 200,000 rows of 384.
func BenchmarkSearch(b *testing.B) {
	const rows, columns, batch = 200_000, 384, 1000
	for name, state := range map[string]*graph.State{
		"State": graph.NewState(tensor.F32, rows, columns), "F32": graph.NewMatrix(tensor.F32, rows, columns), "Q8_0": graph.NewMatrix(tensor.Q8_0, rows, columns),
	} {
		b.Run(name, func(b *testing.B) {
			m, fresh, places := newTable(b, state, columns), random(1, 1, batch, columns), make([]int32, batch)
			for first := 0; first < rows; first += batch {
				for i := range places {
					places[i] = int32(first + i)
				}
				run(b, m.writer, m.places, places, m.rows, fresh)
			}
			for run(b, m.reader, m.x, random(2, 1, 1, columns)); b.Loop(); {
				run(b, m.reader)
			}
		})
	}
}
