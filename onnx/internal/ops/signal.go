package ops

import (
	"math"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/onnx/internal/proto"
)

var signalOps = table{
	"STFT": {"signal #frame_step window #frame_length -> output; onesided=1", func(c *call) {
		need(c.value(0).rank() == 2 || c.shape(0)[2] == 1, "a complex signal is not supported")
		window := c.optional(2)
		if window == (graph.Value{}) {
			window = c.scalar(1).Expand(only(c.value(3).ints()))
		}
		need(only(c.list(3, window.Size(0))) == window.Size(0), "the window must be as long as a frame")
		// PyTorch exports a phase as a quotient and a test for "above 0", which give NaN or -π
		// for an imaginary part of exactly 0. Models such as Kokoro need the +π of their
		// training, and get it in ONNX Runtime from rounding.
		nudge := graph.Const(c.Graph, []float32{0, 0x1p-60}, 2)
		c.emit(c.x(0).Reshape(c.shape(0)[:2]...).STFT(window, only(c.value(1).ints())).Add(nudge))
	}},
	"HannWindow":     cosineWindow(0.5, 0.5, 0),
	"BlackmanWindow": cosineWindow(0.42, 0.5, 0.08),
}

func cosineWindow(a0, a1, a2 float64) definition {
	return definition{"#size -> output; output_datatype=1|10|11|16 periodic", func(c *call) {
		elements := convert[float32](count(only(c.value(0).ints())))
		period := float64(len(elements) - 1 + c.int("periodic", 1))
		for i := range elements {
			angle := 2 * math.Pi * float64(i) / period
			elements[i] = float32(a0 - a1*math.Cos(angle) + a2*math.Cos(2*angle))
		}
		c.give(hostValue(c.dataType("output_datatype", proto.Float), elements, len(elements)))
	}}
}
