package network

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heddle/heddle/internal/readat"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/step"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

const (
	// A row that the system has not cached takes a trip to the disk, and so many are then under way at once.
	tableReaders = 32

	// One reader goes on alone until two rows have taken slowRow, unless there are more than mostLoneRows.
	// One slow row may only have met cold code, and starting the others costs more than that.
	slowRow, mostLoneRows = 20 * time.Microsecond, 64
)

// A table reads the rows of a [model.Table].
type table struct {
	*model.Table
	source tensor.Source
	width  int // of a token's rows

	// Of a run.
	rows    []int
	values  []float32
	taken   atomic.Int64 // of the rows
	readers [tableReaders]tableReader
	reading sync.WaitGroup
}

type tableReader struct {
	row []byte
	err error
}

// newTable returns nil for a model without one.
func newTable(m *model.Model) *table {
	if m.Table == nil {
		return nil
	}
	return &table{Table: m.Table, source: m.TableSource(), width: m.Table.Rows * m.TableSource().Shape().RowLength()}
}

// reserve makes room for runs of so many tokens.
func (t *table) reserve(tokens int) {
	typ := t.source.Type()
	t.rows, t.values = make([]int, tokens*t.Rows), make([]float32, tokens*t.width)
	for i := range t.readers {
		t.readers[i].row = make([]byte, t.width/t.Rows/typ.BlockSize()*typ.BlockBytes())
	}
}

// read returns the rows for some of a batch's tokens.
func (t *table) read(b *step.Batch, tokens interval) (_ []float32, err error) {
	t.rows = t.rows[:(tokens.end-tokens.start)*t.Rows]
	for i := tokens.start; i < tokens.end; i++ {
		t.Choose(t.rows[(i-tokens.start)*t.Rows:][:t.Rows], b.Texts[b.Sequences[i]][:b.Positions[i]+1])
	}
	t.taken.Store(0)
	for slow, more := 0, len(t.rows) <= mostLoneRows; more && slow < 2; {
		began := time.Now()
		if more = t.readNext(&t.readers[0]); time.Since(began) >= slowRow {
			slow++
		}
	}
	for i := range min(len(t.rows)-int(t.taken.Load()), tableReaders) {
		t.reading.Go(func() {
			for t.readNext(&t.readers[i]) {
			}
		})
	}
	t.reading.Wait()
	for i := range t.readers {
		err, t.readers[i].err = cmp.Or(err, t.readers[i].err), nil
	}
	if err != nil {
		return nil, fmt.Errorf("tensor %q, which is read from its file at each step: %w", t.Name, err)
	}
	return t.values[:(tokens.end-tokens.start)*t.width], nil
}

// readNext reads a row that no reader has taken, and reports whether there may be another.
func (t *table) readNext(r *tableReader) bool {
	i, size := int(t.taken.Add(1)-1), t.width/t.Rows
	if i >= len(t.rows) || r.err != nil {
		return false
	}
	if r.err = readat.Full(t.source, r.row, int64(t.rows[i])*int64(len(r.row))); r.err == nil {
		r.err = quant.Dequantize(t.source.Type(), t.values[i*size:][:size], r.row)
	}
	return r.err == nil
}
