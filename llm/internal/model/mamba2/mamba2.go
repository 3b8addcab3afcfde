// Package mamba2 is the state-space layer that Granite 4 and Nemotron-H share.
package mamba2

import (
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/limit"
)

// A Layer is the shape of one.
type Layer struct{ Taps, Heads, HeadSize, Groups, StateSize int }

func (m Layer) inner() int { return m.Heads * m.HeadSize }
func (m Layer) bc() int    { return 2 * m.Groups * m.StateSize }

// Keys returns the layer's settings as a file has them.
func (m Layer) Keys() map[string]any {
	return map[string]any{
		"ssm.conv_kernel": m.Taps, "ssm.time_step_rank": m.Heads, "ssm.inner_size": m.inner(), "ssm.group_count": m.Groups, "ssm.state_size": m.StateSize,
	}
}

// Read is the inverse of Keys, and marks the model as recurrent.
func Read(k *model.Keys) Layer {
	m := Layer{Taps: k.Between("ssm.conv_kernel", 0, 2, op.MaxTaps), Heads: k.Count("ssm.time_step_rank", 0, limit.HeadSize)}
	m.Groups, m.StateSize = k.Count("ssm.group_count", 0, m.Heads), k.Count("ssm.state_size", 0, limit.HeadSize)
	inner := k.Between("ssm.inner_size", 0, m.Heads, m.Heads*limit.HeadSize)
	if m.HeadSize = inner / m.Heads; inner%m.Heads != 0 {
		k.Fail("ssm.inner_size", "is no multiple of the %d heads", m.Heads)
	}
	if m.Heads%m.Groups != 0 {
		k.Fail("ssm.group_count", "does not divide the %d heads", m.Heads)
	}
	k.Recurrent = true
	return m
}

// Convert writes the layer's keys. GGUF has none for a limit on the steps.
func (m Layer) Convert(c *hf.Config) {
	const key = "time_step_limit"
	limits := hf.Get[[]json.RawMessage](c.Settings, key)
	infinite := func(text string) bool { return text == "1e999" || strings.Contains(text, `"Infinity"`) }
	if limits != nil && (len(limits) != 2 || strings.Trim(string(limits[0]), "0.") != "" || !infinite(string(limits[1]))) {
		c.Fail("only a %s from 0 to Infinity is supported", key)
	}
	keys := m.Keys()
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		c.Set(key, keys[key])
	}
}

// Tensors declares the layer's, given its name in a checkpoint.
func (m Layer) Tensors(l model.Schema, from string) {
	channels, negativeExp := m.inner()+m.bc(), hf.Map(func(x float64) float64 { return -math.Exp(x) })
	l.Linear("ssm_in", from+".in_proj", m.inner()+channels+m.Heads, l.Width)
	l.Tensor("ssm_conv1d.weight", from+".conv1d.weight", channels, m.Taps).Via(hf.StoredAs(channels, 1, m.Taps))
	l.Optional(ConvBias, from+".conv1d.bias", channels).Random(0, 0.2)
	l.Tensor("ssm_dt.bias", from+".dt_bias", m.Heads).Random(0, 0.5)
	l.Tensor("ssm_a", from+".A_log", m.Heads, 1).Via(negativeExp, hf.StoredAs(m.Heads)).Random(-0.1, 0.05)
	l.Tensor("ssm_d", from+".D", m.Heads, 1).Via(hf.StoredAs(m.Heads)).Random(1, 0.1)
	l.Tensor("ssm_norm.weight", from+".norm.weight", m.Groups, m.inner()/m.Groups).Via(hf.StoredAs(m.inner())).Random(1, 0.1)
	l.Linear("ssm_out", from+".out_proj", l.Width, m.inner())
}

// ConvBias is the layer's optional tensor.
const ConvBias = "ssm_conv1d.bias"

// Forward gives what goes into "ssm_out". x has a convolution apart from B and C,
// so that a split can divide it by head.
func (m Layer) Forward(l model.Builder, h graph.Value) graph.Value {
	project := func(first, count int) graph.Value { return l.PartOfLinear("ssm_in", h, model.Span(0, first, count)) }
	inner := m.inner()
	gates, x, bc := project(0, inner), project(inner, inner), project(2*inner, m.bc())
	steps := project(2*inner+m.bc(), m.Heads).Add(l.Weight("ssm_dt.bias"))

	convolve := func(name string, x graph.Value, first int) graph.Value {
		own := model.Span(0, first, x.Size(-1))
		recent, slots := l.Recurrence(name, m.Taps-1, x.Size(-1))
		if x = x.ShortConv(l.PartOf("ssm_conv1d.weight", own), recent, slots, nil); l.Has(ConvBias) {
			x = x.Add(l.PartOf(ConvBias, own))
		}
		return x.SiLU()
	}
	x, bc = convolve("conv_x", x, 0), convolve("conv_bc", bc, inner)
	state, slots := l.Recurrence("scan", m.Heads, m.StateSize, m.HeadSize)
	y := x.SelectiveScan(graph.ScanInputs{Gates: gates, BC: bc, Steps: steps, A: l.Weight("ssm_a").Reshape(m.Heads), D: l.Weight("ssm_d").Reshape(m.Heads)}, state, slots)

	scale := l.Weight("ssm_norm.weight")
	if m.Groups == 1 {
		return y.RMSNorm(scale.Reshape(inner), l.Epsilon)
	}
	size := inner / m.Groups // each group has a norm of its own
	ones := graph.Const(l.Graph, slices.Repeat([]float32{1}, size), size)
	return y.Reshape(-1, m.Groups, size).RMSNorm(ones, l.Epsilon).Mul(scale).Reshape(-1, inner)
}
