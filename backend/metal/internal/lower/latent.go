package lower

import (
	"slices"

	"github.com/heddle/heddle/backend/metal/internal/kernels"
	"github.com/heddle/heddle/internal/op"
)

const maxLatent, maxLatentKey = 512, 256

type latentParams struct {
	paging   pagingParams
	division division
	key      int32
}

func writeLatents(n *op.Node) Dispatch {
	cache, keys := n.In[0], n.In[2]
	return dispatch("write_latents", append(slices.Clone(n.In), Fault), func(counts []int) (latentParams, Grid) {
		p := latentParams{paging: paging(keys, cache, n.In[5], op.PagedAttention{}, counts), key: int32(keys.Shape[2])}
		p.paging.heads.size = int32(n.In[1].Shape[1])
		return p, threadEach(keys.Rows(counts) * cache.Shape.RowLength())
	})
}

func attendLatents(n *op.Node, o op.LatentAttention) []Dispatch {
	keys, key := n.In[5].Shape[1]*op.PageSize, n.In[2].Shape[2]
	prepare := func(counts []int) (latentParams, division) {
		p := paging(n.In[0], n.In[1], n.In[5], op.PagedAttention{Scale: o.Scale}, counts)
		v := p.heads.divide(int(p.tokens), keys, 0)
		return latentParams{p, v, int32(key)}, v
	}
	attend := dispatch("attend_latents", operandsOf(n, Scratch, Fault), func(counts []int) (latentParams, Grid) {
		p, v := prepare(counts)
		return p, Grid{int(v.tokens), covering(int(p.paging.heads.heads), headsAtOnce), int(v.splits)}
	}).withWork(headsAtOnce * keys * (2*n.In[0].Shape[2] + key))
	attend.splitAlongZ = true
	return []Dispatch{attend, mergeSplits(n, prepare)}
}

// headLinear gives two dispatches, of which a run uses one.
func headLinear(n *op.Node) []Dispatch {
	type params struct{ tokens, heads, outputs, columns, rowBytes int32 }
	w := n.In[1]
	heads, outputs, columns := w.Shape[0], w.Shape[1], w.Shape[2]
	variant := func(kernel string, threads, blockTokens, blockOutputs int) Dispatch {
		d := dispatch(kernel, operandsOf(n), func(counts []int) (params, Grid) {
			tokens := n.In[0].Size(0, counts)
			p := params{int32(tokens), int32(heads), int32(outputs), int32(columns), int32(RowBytes(w.Type, columns))}
			if (tokens > maxVectorTokens) != (blockTokens > 1) {
				return p, Grid{}
			}
			return p, Grid{covering(tokens, blockTokens), covering(outputs, blockOutputs), heads}
		})
		d.Library = kernels.ForWeights(w.Type)
		return d.withThreads(threads).withWork(blockTokens * blockOutputs * columns)
	}
	return []Dispatch{variant("multiply_head_vector", vectorThreads, 1, vectorRows), variant("multiply_head_tiles", tileThreads, tileRows, tileColumns)}
}
