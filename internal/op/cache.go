package op

import (
	"math"
	"slices"

	"github.com/x448/float16"

	"github.com/heddle/heddle/tensor"
)

// PageSize is the number of tokens in a page of a cache.
const PageSize = 32

// MaxHalf is the greatest finite F16, at which writes to an F16 cache saturate.
const MaxHalf = 65504

const (
	// CacheBlock is the number of elements of a head that share a scale in a Q8_0 cache.
	CacheBlock = 32

	// MaxCacheScale bounds such a scale, so that any code times it is a finite F16.
	MaxCacheScale = 512
)

// CacheTypes are the types that a cache may have.
var CacheTypes = []tensor.Type{tensor.F16, tensor.Q8_0}

// The axis of a cache's KV heads, and the number of its axes.
const cacheHeads, cacheRank = 3, 5

// NewCache returns a paged cache of keys and values: a state
// [pages, PageSize, 2, kvHeads, size], keys first. Even as Q8_0 it may have any
// size, since a head is padded to whole blocks.
//
// That shape is only the reference's. A backend orders the elements of a page
// as it likes, and may pad them, as long as the pages divide its buffer evenly.
// A slot that a token does not see may hold any bits.
func NewCache(t tensor.Type, pages, kvHeads, size int) *Value {
	v := &Value{Type: t, Shape: tensor.Shape{pages, PageSize, 2, kvHeads, size}, Opaque: true}
	v.State = v
	return v
}

// IsCache reports whether v is a version of a cache.
func IsCache(v *Value) bool {
	return v.State != nil && len(v.Shape) == cacheRank && slices.Contains(CacheTypes, v.Type) && !IsLatentCache(v)
}

// CacheBlocks returns the blocks in a head of a Q8_0 cache, and 0 for any other value.
func CacheBlocks(v *Value) int {
	if v.Type != tensor.Q8_0 || !IsCache(v) {
		return 0
	}
	return (v.Shape.RowLength() + CacheBlock - 1) / CacheBlock
}

// storedShape returns v's shape, with the heads of a cache padded to whole blocks.
func (v *Value) storedShape() tensor.Shape {
	if blocks := CacheBlocks(v); blocks > 0 {
		return withAxis(v.Shape, cacheRank-1, blocks*CacheBlock)
	}
	return v.Shape
}

// QuantizeCacheBlock rounds up to [CacheBlock] elements as Q8_0 does, and returns their scale,
// which is yet to be rounded to F16. They saturate at [MaxCacheScale], and a NaN becomes the scale.
func QuantizeCacheBlock(codes []int32, x []float32) (scale float32) {
	for _, e := range x {
		scale = max(scale, e, -e)
	}
	scale = min(scale/math.MaxInt8, MaxCacheScale)
	inverse := 1 / scale
	for i, e := range x {
		if codes[i] = 0; !math.IsNaN(float64(e * inverse)) {
			codes[i] = int32(math.Round(float64(min(max(e*inverse, -math.MaxInt8), math.MaxInt8))))
		}
	}
	return scale
}

// roundHead rounds a head as a cache of some type does.
func roundHead(t tensor.Type, dst, head []float64) {
	if t == tensor.F16 {
		for i, x := range head {
			dst[i] = float64(float16.Fromfloat32(float32(min(max(x, -MaxHalf), MaxHalf))).Float32())
		}
		return
	}
	var elements [CacheBlock]float32
	var codes [CacheBlock]int32
	for block := range slices.Chunk(head, CacheBlock) {
		scale := float16.Fromfloat32(QuantizeCacheBlock(codes[:], convert(elements[:len(block)], block))).Float32()
		for i := range block {
			dst[i] = float64(codes[i]) * float64(scale)
		}
		dst = dst[len(block):]
	}
}

// needPaging checks a cache and a batch's places in it. It returns the cache's heads and their size.
func needPaging(tokens, cache *Value, paging []*Value) (kvHeads, size int) {
	need(IsCache(cache), "%v is not a cache", cache)
	needPlaces(tokens, paging)
	return cache.Shape[cacheHeads], cache.Shape.RowLength()
}

// needPlaces checks the three I32 operands that place a batch in a cache: each token's
// sequence and position, and the table [sequences, pages] of each sequence's pages.
func needPlaces(tokens *Value, paging []*Value) {
	needType(tensor.F32, tokens)
	needRank(3, tokens)
	needShape(paging[0], tensor.I32, tokens.Dim, tokens.Shape[0])
	needShape(paging[1], tensor.I32, tokens.Dim, tokens.Shape[0])
	needType(tensor.I32, paging[2])
	needRank(2, paging[2])
}

// slot returns the key and the value of a KV head at a position of a sequence.
func (a Array) slot(table Array, sequence, position float64, head int) (key, value []float64) {
	pages := table.row(checkIndex(sequence, table.Shape[0]))
	p := checkIndex(position, len(pages)*PageSize)
	slot := checkIndex(pages[p/PageSize], a.Shape[0])*PageSize + p%PageSize
	kvHeads := a.Shape[cacheHeads]
	return a.row(2*slot*kvHeads + head), a.row((2*slot+1)*kvHeads + head)
}

// CacheWrite puts a batch into a cache and gives the cache's next version. Its
// operands are the cache, keys and values [tokens, kvHeads, size], sequences,
// positions and the page table. No two tokens may have the same slot.
type CacheWrite struct{}

func (CacheWrite) infer(in []*Value) []*Value {
	cache, k := in[0], in[1]
	kvHeads, size := needPaging(k, cache, in[3:])
	needShape(k, tensor.F32, k.Dim, k.Shape[0], kvHeads, size)
	needShape(in[2], tensor.F32, k.Dim, k.Shape...)
	return nextVersion(cache)
}

func (CacheWrite) splits(n *Node) []Split {
	return []Split{{cutting(n, cacheHeads, 1, 1), cacheHeads, n.In[0].Shape[cacheHeads]}}
}

func (CacheWrite) eval(in, out []Array) {
	copy(out[0].Data, in[0].Data)
	kvHeads := in[1].Shape[1]
	for r := range in[1].rows() {
		key, value := out[0].slot(in[5], in[3].Data[r/kvHeads], in[4].Data[r/kvHeads], r%kvHeads)
		roundHead(in[0].Type, key, in[1].row(r))
		roundHead(in[0].Type, value, in[2].row(r))
	}
}

// PagedAttention is causal [Attention] over a cache. Its operands are queries
// [tokens, heads, size], the cache, sequences, positions and the page table.
// A token sees its sequence up to its own position, and only the entries of
// the table that it sees need be valid.
//
// Tokens may come in any order, but a run of one sequence at consecutive
// positions is the case to make fast.
type PagedAttention struct {
	Scale  float32
	Window int // if not 0, how many positions a token sees, its own included

	// Softcap, if not 0, turns each scaled score s into Softcap·tanh(s/Softcap).
	Softcap float32

	// Sinks adds an F32 operand [heads]: one more score for each query of a head,
	// neither scaled nor capped, whose value is zeros.
	Sinks bool
}

func (o PagedAttention) infer(in []*Value) []*Value {
	kvHeads, size := needPaging(in[0], in[1], in[2:])
	needHeads(in[0], kvHeads, size)
	needRange("the window", 0, o.Window)
	need(0 <= o.Softcap && o.Softcap <= math.MaxFloat32, "the soft cap %v must be finite and not negative", o.Softcap)
	if o.Sinks {
		needShape(in[5], tensor.F32, nil, in[0].Shape[1])
	}
	return like(in[0])
}

func (o PagedAttention) splits(n *Node) []Split {
	s := Split{cutting(n, 1, cacheHeads), 1, n.In[1].Shape[cacheHeads]}
	if o.Sinks {
		s.In[5] = 0
	}
	return []Split{s}
}

func (o PagedAttention) eval(in, out []Array) { o.evalAhead(nil, in, out) }

// evalAhead lets each token see some later positions, unless ahead is nil.
func (o PagedAttention) evalAhead(ahead []float64, in, out []Array) {
	q, cache, table := in[0], in[1], in[4]
	heads, kvHeads := q.Shape[1], cache.Shape[cacheHeads]
	for r := range q.rows() {
		sequence, first := in[2].Data[r/heads], 0
		last := checkIndex(in[3].Data[r/heads], table.Shape[1]*PageSize)
		if o.Window > 0 {
			first = max(last+1-o.Window, 0)
		}
		if ahead != nil {
			last += checkIndex(ahead[r/heads], table.Shape[1]*PageSize-last)
		}
		var mix mixture
		for p := first; p <= last; p++ {
			key, value := cache.slot(table, sequence, float64(p), r%heads/(heads/kvHeads))
			score := float64(o.Scale) * dot(q.row(r), key)
			if limit := float64(o.Softcap); limit > 0 {
				score = limit * math.Tanh(score/limit)
			}
			mix.add(score, value)
		}
		if o.Sinks {
			mix.add(in[5].Data[r%heads], nil)
		}
		mix.sum(out[0].row(r))
	}
}

// LookaheadAttention is [PagedAttention] in which a token also sees some positions after its
// own, as those of an image see each other. Its last operand, I32 [tokens], says how many.
// A window still counts back from the token's own position.
type LookaheadAttention struct{ PagedAttention }

func (o LookaheadAttention) infer(in []*Value) []*Value {
	last := 5
	if o.Sinks {
		last++
	}
	needShape(in[last], tensor.I32, in[0].Dim, in[0].Shape[0])
	return o.PagedAttention.infer(in)
}

func (o LookaheadAttention) eval(in, out []Array) { o.evalAhead(in[len(in)-1].Data, in, out) }

// AsPaged reports whether n is attention over a cache. It gives the operand of a
// [LookaheadAttention] that says how far each token sees ahead, or else nil.
func AsPaged(n *Node) (o PagedAttention, ahead *Value, ok bool) {
	if o, ok := n.Op.(LookaheadAttention); ok {
		return o.PagedAttention, n.In[len(n.In)-1], true
	}
	o, ok = n.Op.(PagedAttention)
	return o, nil, ok
}
