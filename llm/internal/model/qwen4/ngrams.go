package qwen4

import (
	"math"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/readat"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/limit"
	"github.com/heddle/heddle/tensor"
)

// ngrams is the layer that looks up the n-grams that end at a token, from 2 up to the longest.
// Each has several heads, and each head hashes it to a row in its own range of the table.
// Its keys and tensors go by "ple", for per-layer embedding.
type ngrams struct {
	layer, taps    int
	size           int   // of a row
	end            int32 // the token that stands for all before a text's start
	multipliers    []int // for a token and each one before it
	offsets, sizes []int // of each head's range
}

const (
	tableName = "per_layer_token_embd.weight"
	maxHeads  = 256
	maxRows   = 1 << 40
)

func readNgrams(k *model.Keys) *ngrams {
	layers := model.Get[[]int](k, "ple.layers", nil)
	if len(layers) == 0 {
		return nil
	} else if len(layers) > 1 || layers[0] < 0 || layers[0] >= k.Layers {
		k.Fail("ple.layers", "must name one of the %d layers", k.Layers)
	}
	longest := k.Between("ple.ngram_size", 0, 2, op.MaxTaps-1)
	heads := (longest - 1) * k.Count("ple.heads_per_ngram", 0, maxHeads/(longest-1))
	list := func(key string, length, least, most int) []int {
		values := model.Get[[]int](k, key, nil)
		for _, v := range values {
			if v < least || v > most {
				k.Fail(key, "must have values from %d to %d, but has %d", least, most, v)
			}
		}
		if len(values) != length {
			k.Fail(key, "must have %d values, but has %d", length, len(values))
		}
		return values
	}
	n := &ngrams{
		layer: layers[0], taps: k.Between("ple.conv_kernel", 0, 2, (op.MaxTaps-1)/longest+1),
		size: k.Count("embedding_length_per_layer_input", 0, limit.HeadSize), end: int32(k.Between("ple.eos_token_id", -1, 0, limit.Vocabulary)),
		multipliers: list("ple.layer_multipliers", longest, 0, math.MaxInt),
		offsets:     list("ple.head_offsets", heads, 0, maxRows), sizes: list("ple.head_vocab_sizes", heads, 1, maxRows),
	}
	k.Table = &model.Table{Name: tableName, Rows: heads, Choose: n.choose}
	return n
}

func (n *ngrams) at(layer int) bool { return n != nil && n.layer == layer }

// choose implements [model.Table]. An n-gram does not reach back past the end of an earlier text.
func (n *ngrams) choose(rows []int, text []int32) {
	last, heads := len(text)-1, len(rows)/(len(n.multipliers)-1)
	hash, ended := int(text[last])*n.multipliers[0], false
	for back := 1; back < len(n.multipliers); back++ {
		token := n.end
		if ended = ended || back > last || text[last-back] == n.end; !ended {
			token = text[last-back]
		}
		hash ^= int(token) * n.multipliers[back]
		for h := (back - 1) * heads; h < back*heads; h++ {
			rows[h] = n.offsets[h] + (hash%n.sizes[h]+n.sizes[h])%n.sizes[h]
		}
	}
}

// tensors takes the schema outside the blocks, and that of the layer's block.
func (n *ngrams) tensors(s, l model.Schema, streams streams) {
	rows := 0
	for h, offset := range n.offsets {
		rows = max(rows, offset+n.sizes[h])
	}
	// A file may have more rows, as padding.
	s.Tensor(tableName, embeddingOf(n.layer)+"ngram_embedding", max(rows, s.Size(tableName, -2, rows)), n.size).Via(fromShards).Random(0, 1)
	all, width := streams.count*l.Width, len(n.sizes)*n.size
	l.Linear("ple_key", "ple.key_proj", all, width)
	l.Linear("ple_value", "ple.value_proj", l.Width, width)
	for _, norm := range []string{"norm_key", "norm_query", "norm_conv"} {
		l.RMSNorm("ple_"+norm, "ple."+norm, all, hf.PlusOne)
	}
	l.Tensor("ple_conv1d.weight", "ple.conv1d.weight", all, n.taps).Via(hf.StoredAs(all, 1, n.taps))
}

// forward gives what is added to the streams x. Each takes as much of the value as it agrees with its key.
func (n *ngrams) forward(l model.Builder, s streams, x graph.Value) graph.Value {
	const leastAgreement = 1e-6
	rows := l.TableRows()
	key, value := l.Linear("ple_key", rows).Reshape(-1, s.count, l.Width), l.Linear("ple_value", rows).Reshape(-1, 1, l.Width)
	agreement := s.norm(l, "ple_norm_key", key).Mul(s.norm(l, "ple_norm_query", x)).Sum(2).Reshape(-1, s.count, 1)
	agreement = agreement.Scale(float32(1 / math.Sqrt(float64(l.Width))))
	// This is the signed square root, to within 0.001 near 0.
	value = value.Mul(agreement.Div(agreement.Abs().Maximum(l.Graph.Scalar(leastAgreement)).Sqrt()).Sigmoid())

	taps := l.PartOf("ple_conv1d.weight", func(src tensor.Source) tensor.Source { return dilated{derive.Widen(src), len(n.multipliers)} })
	recent, slots := l.Recurrence("ngrams", taps.Size(1)-1, s.count*l.Width)
	local := s.norm(l, "ple_norm_conv", value).Reshape(-1, s.count*l.Width).ShortConv(taps, recent, slots, &graph.ShortConvOptions{SiLU: true})
	return value.Add(local.Reshape(-1, s.count, l.Width))
}

// dilated is F32 filters [channels, taps] with zeros that set their taps a step apart.
type dilated struct {
	tensor.Source
	step int
}

func (d dilated) Shape() tensor.Shape {
	shape := d.Source.Shape()
	return tensor.Shape{shape[0], (shape[1]-1)*d.step + 1}
}

func (d dilated) ReadAt(p []byte, offset int64) (int, error) {
	const element = 4
	taps, spread := d.Source.Shape()[1], d.Shape()[1]
	return derive.ReadUnits(d, p, offset, spread*element, func(dst []byte, first, count int) error {
		src := make([]byte, count*taps*element)
		err := readat.Full(d.Source, src, int64(first*taps*element))
		for i := range count * taps {
			copy(dst[(i/taps*spread+i%taps*d.step)*element:], src[i*element:][:element])
		}
		return err
	})
}
