// Package mix chooses the type of each tensor in a model file. The choices are
// those of llama-quantize, so that a "Q4_K_M" is the same size from either tool.
package mix

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle/heddle/internal/block"
	"github.com/heddle/heddle/tensor"
)

// A Mix is a main type, with more bits for the tensors that lose most without them.
type Mix struct {
	Name     string
	FileType uint32 // the value of general.file_type
	Main     tensor.Type

	boosted tensor.Type
	boost   func(role string, layer, layers int) bool
}

var mixes = []Mix{
	{Name: "f32", FileType: 0, Main: tensor.F32},
	{Name: "f16", FileType: 1, Main: tensor.F16},
	{Name: "bf16", FileType: 32, Main: tensor.BF16},
	{Name: "q8_0", FileType: 7, Main: tensor.Q8_0},
	{Name: "q6_k", FileType: 18, Main: tensor.Q6_K},
	{Name: "q5_k_m", FileType: 17, Main: tensor.Q5_K, boosted: tensor.Q6_K, boost: medium},
	{Name: "q5_k_s", FileType: 16, Main: tensor.Q5_K},
	{Name: "q5_1", FileType: 9, Main: tensor.Q5_1},
	{Name: "q5_0", FileType: 8, Main: tensor.Q5_0},
	{Name: "q4_k_m", FileType: 15, Main: tensor.Q4_K, boosted: tensor.Q6_K, boost: medium},
	{Name: "q4_k_s", FileType: 14, Main: tensor.Q4_K, boosted: tensor.Q5_K, boost: small},
	{Name: "q4_1", FileType: 3, Main: tensor.Q4_1},
	{Name: "q4_0", FileType: 2, Main: tensor.Q4_0},
}

// medium boosts the first and last eighths of the layers, and every third between.
func medium(role string, layer, layers int) bool {
	return (isValue(role) || isDown(role)) && (layer < layers/8 || layer >= 7*layers/8 || (layer-layers/8)%3 == 2)
}

func small(role string, layer, layers int) bool {
	return isValue(role) && layer < 4 || isDown(role) && layer < layers/8
}

func isValue(role string) bool { return role == "attn_v" || role == "attn_qkv" || role == "attn_kv_b" }
func isDown(role string) bool  { return strings.HasPrefix(role, "ffn_down") }

// Names lists the mixes, from the most bits to the fewest.
func Names() []string {
	names := make([]string, len(mixes))
	for i, m := range mixes {
		names[i] = m.Name
	}
	return names
}

// Parse returns the mix with the given name, in either case. As in llama.cpp,
// "q4_k" and "q5_k" mean the medium mixes.
func Parse(name string) (Mix, error) {
	for _, m := range mixes {
		if strings.EqualFold(name, m.Name) || strings.EqualFold(name+"_m", m.Name) {
			return m, nil
		}
	}
	return Mix{}, fmt.Errorf("unknown type %q; the types are %s", name, strings.Join(Names(), ", "))
}

// unnamedFileType is the general.file_type of a mix that llama-quantize does not make.
const unnamedFileType = 1024

// ParseReadable is like Parse, but also takes the name of a type that is only read,
// for files that nothing has to quantize. All but the output matrix then have that type.
func ParseReadable(name string) (Mix, error) {
	m, err := Parse(name)
	if err == nil {
		return m, nil
	}
	var others []string
	for _, f := range block.Formats {
		if own := strings.ToLower(f.Type.String()); strings.EqualFold(name, own) {
			return Mix{Name: own, FileType: unnamedFileType, Main: f.Type}, nil
		} else if !f.Writable() {
			others = append(others, own)
		}
	}
	return m, fmt.Errorf("%w, %s", err, strings.Join(others, ", "))
}

// A Model is what the choice depends on, besides the tensor itself.
type Model struct {
	Layers, Experts int
	Tied            bool // the embedding also gives the logits
}

// Names that contain one of these belong to small or delicate tensors, which stay in F32.
var precise = []string{"norm", "ffn_gate_inp", "position_embd", "token_types", "conv", "time_mix", "attn_rel_b", "cls.", "_inject"}

// fallbacks serve rows that are not a multiple of 256, with no more error.
var fallbacks = map[tensor.Type]tensor.Type{tensor.Q4_K: tensor.Q5_0, tensor.Q5_K: tensor.Q5_1, tensor.Q6_K: tensor.Q8_0}

// IsRounded reports whether the type of the tensor with the given GGUF name depends on the mix. Any other is F32.
func IsRounded(name string, shape tensor.Shape) bool {
	isMatrix := len(shape) >= 2 && shape.Elements() > shape.RowLength()
	name = strings.Replace(name, ".shortconv.", ".", 1) // LFM2's large matrices are beside its convolution
	return isMatrix && strings.HasSuffix(name, "weight") && !slices.ContainsFunc(precise, func(part string) bool { return strings.Contains(name, part) })
}

// TypeOf returns the type for the tensor with the given GGUF name.
func (m Mix) TypeOf(model Model, name string, shape tensor.Shape) tensor.Type {
	if !IsRounded(name, shape) {
		return tensor.F32
	}
	t := m.preferred(model, name)
	if fallback, ok := fallbacks[t]; ok && shape.RowLength()%t.BlockSize() != 0 {
		t = fallback
	}
	if shape.RowLength()%t.BlockSize() != 0 {
		return tensor.F16
	}
	return t
}

func (m Mix) preferred(model Model, name string) tensor.Type {
	if m.Main.BlockSize() == 1 || m.Main == tensor.Q8_0 {
		return m.Main
	}
	if name == "output.weight" || name == "token_embd.weight" && model.Tied {
		return tensor.Q6_K
	}
	parts := strings.Split(name, ".")
	if len(parts) != 4 || parts[0] != "blk" {
		return m.Main
	}
	layer, _ := strconv.Atoi(parts[1])
	// In the 80-layer models and in Mixtral, attention is a small share of the
	// bytes, so more bits there cost little.
	switch role := parts[2]; {
	case model.Experts == 8 && (isValue(role) || role == "attn_k"):
		return tensor.Q8_0
	case m.boost != nil && m.boost(role, layer, model.Layers):
		return m.boosted
	case m.Main == tensor.Q4_K && (model.Layers == 80 && isValue(role) || model.Experts == 8 && role == "attn_output"):
		return tensor.Q5_K
	}
	return m.Main
}
