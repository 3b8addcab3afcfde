package qwen4

import (
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/model"
)

var tiny = []model.Example{{
	Name: "qwen4moe", Sizes: model.Sizes{Layers: 4, HeadSize: 256, FeedForward: 256, Experts: 4},
	SizedKeys: exampleKeys(example{rank: 96, budget: 48, ngramHeads: 2, rows: 101, mtpBlocks: 1}),
}}

// The synthetic shape has the layers and experts of Qwen 3.5 35B-A3B, and transformers' defaults for all that is new.
var synthetic = []model.Example{{
	Name: "qwen4-35b-a3b", SizedKeys: exampleKeys(example{keyHeads: 16, rank: 320, budget: 2048, ngramHeads: 8, rows: 20_000_003}),
	Sizes: model.Sizes{Layers: 40, Width: 2048, Heads: 16, KVHeads: 2, HeadSize: 256, FeedForward: 512, Experts: 256, Chosen: 8, Vocabulary: 248320, Context: 262144},
}}

type example struct {
	keyHeads     int // of a recurrent layer, or 0 for as many as attention has
	rank, budget int
	ngramHeads   int
	mtpBlocks    int
	rows         uint64 // of the table, for the first head
}

func exampleKeys(e example) func(model.Sizes) map[string]any {
	return func(s model.Sizes) map[string]any {
		state, keyHeads := (s.HeadSize+1)/2, e.keyHeads
		if keyHeads == 0 {
			keyHeads = s.KVHeads
		}
		offsets, sizes := make([]uint64, 2*e.ngramHeads), make([]uint64, 2*e.ngramHeads)
		for h := range sizes {
			if sizes[h] = e.rows + 2*uint64(h); h > 0 {
				offsets[h] = offsets[h-1] + sizes[h-1]
			}
		}
		return map[string]any{
			"block_count": s.Layers + e.mtpBlocks, "nextn_predict_layers": e.mtpBlocks,
			"full_attention_interval": 4, "rope.dimension_count": s.HeadSize / 4, "rope.dimension_sections": []int32{11, 11, 10, 0},
			"ssm.conv_kernel": 4, "ssm.state_size": state, "ssm.group_count": keyHeads, "ssm.time_step_rank": 2 * keyHeads, "ssm.inner_size": 2 * keyHeads * state,
			"hyper_connection.count": 4, "hyper_connection.low_rank": e.rank,
			"attention.indexer.head_count": 4, "attention.indexer.key_length": s.HeadSize, "attention.indexer.top_k": e.budget,
			"attention.compress_ratios": []int32{graph.GroupSize},
			"ple.layers":                []int32{1}, "ple.ngram_size": 3, "ple.heads_per_ngram": e.ngramHeads, "ple.conv_kernel": 4, "ple.eos_token_id": 10,
			"embedding_length_per_layer_input": s.Width / len(sizes), "ple.head_offsets": offsets, "ple.head_vocab_sizes": sizes,
			"ple.layer_multipliers": []uint64{23703573157769, 20109073645365, 8052911324071},
		}
	}
}
