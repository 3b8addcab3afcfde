// Package checkpointtest makes a tiny checkpoint for tests.
package checkpointtest

import (
	"encoding/binary"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"testing/fstest"

	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/tensor"
)

// Config is the config.json of Llama.
const Config = `{
  "model_type": "llama", "architectures": ["LlamaForCausalLM"], "tie_word_embeddings": true,
  "num_hidden_layers": 1, "hidden_size": 32, "intermediate_size": 64,
  "num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": 8, "eos_token_id": 3
}
`

// Tokenizer is the tokenizer.json of Llama.
const Tokenizer = `{
  "added_tokens": [{"id": 3, "content": "<end>", "special": true}, {"id": 4, "content": "<think>"}, {"id": 5, "content": "<|turn|>"}],
  "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
  "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]}
}
`

// Shapes returns the tensors of Llama.
func Shapes() map[string]tensor.Shape {
	const layer = "model.layers.0."
	return map[string]tensor.Shape{
		"model.embed_tokens.weight": {8, 32}, "model.norm.weight": {32},
		layer + "input_layernorm.weight": {32}, layer + "post_attention_layernorm.weight": {32},
		layer + "self_attn.q_proj.weight": {32, 32}, layer + "self_attn.k_proj.weight": {16, 32},
		layer + "self_attn.v_proj.weight": {16, 32}, layer + "self_attn.o_proj.weight": {32, 32},
		layer + "mlp.gate_proj.weight": {64, 32}, layer + "mlp.up_proj.weight": {64, 32},
		layer + "mlp.down_proj.weight": {32, 64},
	}
}

// Llama returns the folder of a one-layer model.
func Llama() fstest.MapFS {
	return fstest.MapFS{
		"config.json":       {Data: []byte(Config)},
		"tokenizer.json":    {Data: []byte(Tokenizer)},
		"model.safetensors": {Data: Weights(Shapes())},
	}
}

// Weights returns a safetensors file of F32 tensors, whose values depend only on their sizes.
func Weights(shapes map[string]tensor.Shape) []byte {
	var values []float32
	entries := make(map[string]any)
	for name, shape := range shapes {
		start, random := 4*len(values), rand.New(rand.NewPCG(1, uint64(shape.Elements())))
		for range shape.Elements() {
			values = append(values, random.Float32()-0.5)
		}
		entries[name] = map[string]any{"dtype": "F32", "shape": shape, "data_offsets": []int{start, 4 * len(values)}}
	}
	header, err := json.Marshal(entries)
	if err != nil {
		panic(err)
	}
	return slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header, view.Bytes(values))
}
