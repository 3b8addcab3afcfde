package op

import "github.com/heddle/heddle/tensor"

// NewLatentCache returns the paged cache of [LatentAttention]: an F16 state
// [pages, PageSize, 1, 1, size], in which a token has its latent and then its key.
// As with [NewCache], a backend orders the elements of a page as it likes.
func NewLatentCache(pages, size int) *Value {
	v := &Value{Type: tensor.F16, Shape: tensor.Shape{pages, PageSize, 1, 1, size}, Opaque: true}
	v.State = v
	return v
}

// IsLatentCache reports whether v is a version of such a cache.
func IsLatentCache(v *Value) bool {
	return v.State != nil && len(v.Shape) == cacheRank && v.Type == tensor.F16 && v.Shape[2] == 1
}

// needLatents checks that rows of latents and of keys make up one of the cache.
func needLatents(latents, keys, cache *Value, paging []*Value) {
	need(IsLatentCache(cache), "%v is not a cache of latents", cache)
	needPlaces(keys, paging)
	size, latent := cache.Shape.RowLength(), needRows(latents)
	need(latent+keys.Shape[2] == size, "a latent of %d and a key of %d are not the cache's %d elements", latent, keys.Shape[2], size)
}

// latentRow returns what a cache of latents has at a position of a sequence.
func (a Array) latentRow(table Array, sequence, position float64) []float64 {
	pages := table.row(checkIndex(sequence, table.Shape[0]))
	p := checkIndex(position, len(pages)*PageSize)
	return a.row(checkIndex(pages[p/PageSize], a.Shape[0])*PageSize + p%PageSize)
}

// LatentWrite is [CacheWrite] for a cache of latents. Its operands are the cache, latents
// [tokens, latent], keys [tokens, 1, key], sequences, positions and the page table.
type LatentWrite struct{}

func (LatentWrite) infer(in []*Value) []*Value {
	latents, keys := in[1], in[2]
	needLatents(latents, keys, in[0], in[3:])
	needShape(latents, tensor.F32, keys.Dim, keys.Shape[0], latents.Shape.RowLength())
	needShape(keys, tensor.F32, keys.Dim, keys.Shape[0], 1, keys.Shape[2])
	return nextVersion(in[0])
}

func (LatentWrite) eval(in, out []Array) {
	copy(out[0].Data, in[0].Data)
	for t := range in[1].rows() {
		row := out[0].latentRow(in[5], in[3].Data[t], in[4].Data[t])
		roundHead(tensor.F16, row, in[1].row(t))
		roundHead(tensor.F16, row[in[1].Shape[1]:], in[2].row(t))
	}
}

// LatentAttention is [PagedAttention] in which all heads share one row for each token, and the
// row's latent is also its value. Its operands are the queries of the latents [tokens, heads,
// latent], the cache, the queries of the keys [tokens, heads, key], sequences, positions and the
// page table. A score is Scale times the sum of both products. It gives [tokens, heads, latent].
type LatentAttention struct{ Scale float32 }

func (LatentAttention) infer(in []*Value) []*Value {
	q, keys := in[0], in[2]
	needLatents(q, keys, in[1], in[3:])
	needShape(q, tensor.F32, keys.Dim, keys.Shape[0], keys.Shape[1], q.Shape.RowLength())
	return like(q)
}

func (LatentAttention) splits(n *Node) []Split {
	return []Split{{cutting(n, 1, Whole, 1), 1, n.In[0].Shape[1]}}
}

func (o LatentAttention) eval(in, out []Array) {
	q, table := in[0], in[5]
	heads, latent := q.Shape[1], q.Shape[2]
	for r := range q.rows() {
		var mix mixture
		for p := range checkIndex(in[4].Data[r/heads], table.Shape[1]*PageSize) + 1 {
			row := in[1].latentRow(table, in[3].Data[r/heads], float64(p))
			mix.add(float64(o.Scale)*(dot(q.row(r), row[:latent])+dot(in[2].row(r), row[latent:])), row[:latent])
		}
		mix.sum(out[0].row(r))
	}
}

// HeadLinear is [Linear] with a matrix for each head. It multiplies x [tokens, heads, in] by a
// weight [heads, out, in] of any float or block type, and gives [tokens, heads, out].
type HeadLinear struct{}

func (o HeadLinear) infer(in []*Value) []*Value {
	x, w := in[0], in[1]
	need(KeepsFileType(o, 1, w), "%v must be a float weight of three axes", w)
	needRank(3, x)
	needShape(x, tensor.F32, x.Dim, x.Shape[0], w.Shape[0], w.Shape[2])
	return result(tensor.F32, x.Dim, x.Shape[0], w.Shape[0], w.Shape[1])
}

func (HeadLinear) splits(n *Node) []Split { return []Split{{[]int{1, 0}, 1, n.In[1].Shape[0]}} }

func (HeadLinear) eval(in, out []Array) {
	x, w := in[0], in[1]
	for r := range x.rows() {
		for j := range w.Shape[1] {
			out[0].row(r)[j] = dot(x.row(r), w.row(r%w.Shape[0]*w.Shape[1]+j))
		}
	}
}
