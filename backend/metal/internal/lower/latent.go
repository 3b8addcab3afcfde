package lower

import (
	"slices"

	"github.com/heddle/heddle/backend/metal/internal/kernels"
	"github.com/heddle/heddle/internal/op"
)

const maxLatent, maxLatentKey = 512, 256

type latentParams struct {
	paging pagingParams
	key    int32
}

func writeLatents(n *op.Node) Dispatch {
	cache, keys := n.In[0], n.In[2]
	return dispatch("write_latents", append(slices.Clone(n.In), Fault), func(counts []int) (latentParams, Grid) {
		p := latentParams{paging(keys, cache, n.In[5], op.PagedAttention{}, counts), int32(keys.Shape[2])}
		p.paging.heads.size = int32(n.In[1].Shape[1])
		return p, threadEach(keys.Rows(counts) * cache.Shape.RowLength())
	})
}

func attendLatents(n *op.Node, o op.LatentAttention) Dispatch {
	return dispatch("attend_latents", operandsOf(n, Fault), func(counts []int) (latentParams, Grid) {
		p := paging(n.In[0], n.In[1], n.In[5], op.PagedAttention{Scale: o.Scale}, counts)
		return latentParams{p, int32(n.In[2].Shape[2])}, Grid{int(p.tokens), covering(int(p.heads.heads), headsAtOnce), 1}
	})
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
		return d.withThreads(threads)
	}
	return []Dispatch{variant("multiply_head_vector", vectorThreads, 1, vectorRows), variant("multiply_head_tiles", tileThreads, tileRows, tileColumns)}
}
