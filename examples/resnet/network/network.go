// Package network is ResNet-18, with the tensor names of timm and torchvision.
package network

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

// Weights returns the weight with a name, which should have the given shape.
type Weights func(name string, shape ...int) graph.Value

// ResNet18 returns the logits [batch, 1000] of normalized images [batch, 3, height, width].
func ResNet18(images graph.Value, weight Weights) graph.Value {
	convolve := func(x graph.Value, conv, norm string, channels, size, stride int) graph.Value {
		options := &graph.ConvOptions{Stride: [2]int{stride, stride}, Padding: [2]int{size / 2, size / 2}}
		each := func(name string) graph.Value { return weight(norm+name, channels) }
		return x.Conv2D(weight(conv+".weight", channels, x.Size(1), size, size), options).
			BatchNorm(each(".running_mean"), each(".running_var"), each(".weight"), each(".bias"), 1e-5)
	}

	x := convolve(images, "conv1", "bn1", 64, 7, 2).ReLU()
	x = x.MaxPool(graph.PoolOptions{Size: [2]int{3, 3}, Stride: [2]int{2, 2}, Padding: [2]int{1, 1}})
	for i := range 8 {
		block, channels := fmt.Sprintf("layer%d.%d.", 1+i/2, i%2), 64<<(i/2)
		shortcut, stride := x, 1
		if channels != x.Size(1) {
			stride = 2
			shortcut = convolve(x, block+"downsample.0", block+"downsample.1", channels, 1, stride)
		}
		x = convolve(x, block+"conv1", block+"bn1", channels, 3, stride).ReLU()
		x = convolve(x, block+"conv2", block+"bn2", channels, 3, 1).Add(shortcut).ReLU()
	}
	features := x.Reshape(-1, 512, x.Size(2)*x.Size(3)).Mean(-1)
	return features.Linear(weight("fc.weight", 1000, 512)).Add(weight("fc.bias", 1000))
}

// Random returns seeded weights, for timing the network or comparing devices
// without a download.
func Random(g *graph.Graph, seed uint64) Weights {
	r := rand.New(rand.NewPCG(seed, 0))
	return func(name string, shape ...int) graph.Value {
		mean, deviation := 0.0, 0.1
		if len(shape) > 1 {
			deviation = math.Sqrt(1 / float64(tensor.Shape(shape[1:]).Elements()))
		} else if strings.HasSuffix(name, "weight") || strings.HasSuffix(name, "var") {
			mean = 1
		}
		data := make([]float32, tensor.Shape(shape).Elements())
		for i := range data {
			data[i] = float32(mean + deviation*r.NormFloat64())
		}
		return graph.Const(g, data, shape...)
	}
}
