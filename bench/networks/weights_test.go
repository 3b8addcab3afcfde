package networks

import (
	"encoding/binary"
	"math"
	"testing"

	"github.com/x448/float16"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

// A builder makes a graph's weights and inputs. The nth tensor that it makes has the same
// elements as the nth of peer.py, so no file passes between the two.
type builder struct {
	*graph.Graph
	tb      testing.TB
	options graph.Options
	tensors uint32
	fill    []func(*graph.Runner) error // sets each input
}

const levelBits = 11

// A uniform is an endless F16 tensor, whose elements are hashes of their indices.
type uniform struct {
	seed   uint32
	levels [1 << levelBits]float16.Float16
}

func (b *builder) uniform(mean, deviation float64) *uniform {
	b.tensors++
	u := &uniform{seed: b.tensors * 0x9e3779b9}
	for i := range u.levels {
		centred := (float64(i)+0.5)/(1<<levelBits)*2 - 1
		u.levels[i] = float16.Fromfloat32(float32(mean + centred*deviation*math.Sqrt(3)))
	}
	return u
}

func (u *uniform) at(i int) float16.Float16 {
	x := uint32(i) + u.seed
	x = (x ^ x>>16) * 0x7feb352d
	x = (x ^ x>>15) * 0x846ca68b
	return u.levels[x>>(32-levelBits)]
}

// ReadAt takes whole elements.
func (u *uniform) ReadAt(p []byte, offset int64) (int, error) {
	for i := range len(p) / 2 {
		binary.LittleEndian.PutUint16(p[2*i:], u.at(int(offset/2)+i).Bits())
	}
	return len(p), nil
}

func (b *builder) weight(mean, deviation float64, shape ...int) graph.Value {
	source, err := tensor.NewSource(tensor.F16, shape, b.uniform(mean, deviation), 0)
	check(b.tb, err)
	return b.Weight(source)
}

// matrix returns a weight [out, ...] that multiplies the deviation of its input by a gain.
func (b *builder) matrix(gain float64, shape ...int) graph.Value {
	return b.weight(0, gain/math.Sqrt(float64(tensor.Shape(shape[1:]).Elements())), shape...)
}

func (b *builder) bias(size int) graph.Value { return b.weight(0, 0.1, size) }

func (b *builder) input(shape ...int) graph.Value {
	u := b.uniform(0, 1)
	return input(b, tensor.F32, shape, func(i int) float32 { return u.at(i).Float32() })
}

func input[E tensor.Element](b *builder, t tensor.Type, shape tensor.Shape, element func(i int) E) graph.Value {
	x := b.Input(t, shape...)
	b.fill = append(b.fill, func(r *graph.Runner) error {
		data := make([]E, shape.Elements())
		for i := range data {
			data[i] = element(i)
		}
		return graph.Set(r, x, data)
	})
	return x
}
