package ops

import (
	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/internal/op"
)

// A pageLayout keeps keys and values as the panels that attention multiplies by,
// so that nothing is repacked or summed across lanes. A page holds, for each KV
// head in turn,
//
//	keys   [slots/width][size][width]    a lane is a token
//	values [size/width][slots][width]    a lane is an element; size is rounded up
//
// Offsets count rows of width elements, as [vec.Panels] do. A Q8_0 cache has
// strips in their place, each of which stands for as many elements as it has codes.
// Attention turns a page's keys or values into such panels as it comes to them.
type pageLayout struct {
	slots, kvHeads, size, width int
	valueSize                   int // less than size if the values are part of the keys: see [latentLayout]
	keyDepth, keyRows, headRows int // a panel of keys has keyDepth rows
	headBlocks                  int // in a head of Q8_0, or 0
}

func newPageLayout(slots, kvHeads, size int, k *vec.Kernels) pageLayout {
	l := pageLayout{slots: slots, kvHeads: kvHeads, size: size, valueSize: size, width: k.PanelWidth, keyDepth: size}
	l.keyRows = slots / l.width * size
	l.headRows = l.keyRows + l.valuePanels()*slots
	return l
}

func cacheLayout(cache *op.Value, k *vec.Kernels) pageLayout {
	l := newPageLayout(op.PageSize, cache.Shape[3], cache.Shape[4], k)
	if l.headBlocks = op.CacheBlocks(cache); l.headBlocks > 0 {
		l.keyDepth = l.headBlocks * op.CacheBlock
		l.keyRows = l.slots / l.width * l.keyDepth
		l.headRows = 2 * l.keyRows
	}
	return l
}

// strip returns the number of the strip that begins at an offset.
func (l *pageLayout) strip(offset int) int { return offset * l.width / (vec.StripSide * vec.StripSide) }

func (l *pageLayout) valuePanels() int  { return step.Ceil(l.valueSize, l.width) }
func (l *pageLayout) pageElements() int { return l.kvHeads * l.headRows * l.width }

func (l *pageLayout) keys(page, head int) int   { return (page*l.kvHeads + head) * l.headRows }
func (l *pageLayout) values(page, head int) int { return l.keys(page, head) + l.keyRows }

// putKey stores a key in an F16 cache.
func (l *pageLayout) putKey(cache []uint16, page, head, slot int, key []uint16) {
	column := cache[(l.keys(page, head)+slot/l.width*l.size)*l.width+slot%l.width:]
	for i, half := range key[:l.size] {
		column[i*l.width] = half
	}
}

// CacheBytes returns the size of the buffer for a cache.
func CacheBytes(cache *op.Value, level isa.Level) int64 {
	if op.CacheBlocks(cache) > 0 || op.IsLatentCache(cache) {
		return cache.Bytes()
	}
	l := cacheLayout(cache, vec.New(level))
	return 2 * int64(cache.Shape[0]) * int64(l.pageElements())
}

// paging holds the operands that place a batch in a cache. Its methods check each
// index as they use it.
type paging struct {
	sequences, positions, table []int32
	tableValue                  *op.Value
	pages                       int // in the cache
	tableRows, tableColumns     int
}

func (b builder) paging(cache, sequences, positions, table *op.Value) *paging {
	return &paging{
		sequences: b.ints(sequences), positions: b.ints(positions), table: b.ints(table),
		tableValue: table, pages: cache.Shape[0], tableColumns: table.Shape[1],
	}
}

func (p *paging) begin(counts []int) { p.tableRows = p.tableValue.Size(0, counts) }

func (p *paging) place(token int) (sequence, position int) {
	return step.Index(p.sequences[token], p.tableRows), step.Index(p.positions[token], p.tableColumns*op.PageSize)
}

// page returns the i'th page of a sequence.
func (p *paging) page(sequence, i int) int {
	return step.Index(p.table[sequence*p.tableColumns+i], p.pages)
}

// A cacheWriter stores one KV head of a token.
type cacheWriter struct {
	*paging
	pageLayout
	k      *vec.Kernels
	cache  []uint16
	halves [][]uint16  // a head for each worker
	strips []vec.Strip // the same cache, if it is Q8_0
	codes  [][]int32   // a block for each worker
}

func (b builder) cacheWriter(cache, sequences, positions, table *op.Value) *cacheWriter {
	l := cacheLayout(cache, b.k)
	return &cacheWriter{
		b.paging(cache, sequences, positions, table), l, b.k,
		step.Value[uint16](b.Builder, cache), step.WorkerScratch[uint16](b.Builder, l.valuePanels()*l.width),
		step.Value[vec.Strip](b.Builder, cache), step.WorkerScratch[int32](b.Builder, op.CacheBlock),
	}
}

// heads begins a run of the given tokens, and returns how many KV heads they have.
func (w *cacheWriter) heads(tokens *op.Value) func(counts []int) int {
	return func(counts []int) int {
		w.begin(counts)
		return tokens.Size(0, counts) * w.kvHeads
	}
}

// write takes the row'th head of the batch.
func (w *cacheWriter) write(worker, row int, key, value []float32) {
	sequence, position := w.place(row / w.kvHeads)
	page, slot, head := w.page(sequence, position/op.PageSize), position%op.PageSize, row%w.kvHeads
	if w.headBlocks > 0 {
		strips, codes := w.strips[w.strip(w.keys(page, head)):], (*[op.CacheBlock]int32)(w.codes[worker])
		for i := range w.headBlocks {
			block := part(i, w.size, op.CacheBlock)
			w.k.Quantize(&strips[i], vec.ByColumn, slot, key[block.lo:block.hi], codes)
			w.k.Quantize(&strips[w.headBlocks+i], vec.ByRow, slot, value[block.lo:block.hi], codes)
		}
		return
	}

	halves, width := w.halves[worker], w.width
	w.k.Narrow(halves, key)
	w.putKey(w.cache, page, head, slot, halves)
	w.k.Narrow(halves, value)
	for panel := range w.valuePanels() {
		copy(rowOf(w.cache, w.values(page, head)+panel*op.PageSize+slot, width), halves[panel*width:])
	}
}

func (b builder) cacheWrite() {
	w, keys, values := b.cacheWriter(b.In[0], b.In[3], b.In[4], b.In[5]), b.floats(b.In[1]), b.floats(b.In[2])
	b.eachRow(w.heads(b.In[1]), 2*w.size, func(worker, row int) {
		w.write(worker, row, rowOf(keys, row, w.size), rowOf(values, row, w.size))
	})
}
