package ops

import (
	"math"
	"slices"

	"github.com/heddle/heddle/graph"
)

const resizeSignature = "X #roi #scales #sizes -> Y; antialias axes cubic_coeff_a exclude_outside extrapolation_value " +
	"coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|tf_half_pixel_for_nn|align_corners|asymmetric " +
	"keep_aspect_ratio_policy=stretch|not_larger|not_smaller mode=nearest|linear|cubic " +
	"nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil"

var interpolations = map[string]graph.Interpolation{"nearest": graph.Nearest, "linear": graph.Bilinear, "cubic": graph.Bicubic}

func resize(c *call) {
	x, mode := c.real(0), interpolations[c.text("mode", "nearest")]
	need(mode == graph.Nearest || c.value(0).Type.IsFloat(), "only the mode nearest is supported for %v", c.value(0).Type)
	sizes, scales := c.resized()
	if c.interpolates(mode, sizes, scales) {
		c.emit(x.Interpolate(mode, sizes[2:]...).Cast(computedType(c.value(0).Type)))
		return
	}
	for axis, from := range c.shape(0) {
		if sizes[axis] == from && scales[axis] == 1 {
			continue
		}
		o := &graph.ResizeOptions{
			Mode: mode, Scale: float64(scales[axis]), Antialias: c.flag("antialias"), SkipOutside: c.flag("exclude_outside"),
			Sharpness: -float64(c.float("cubic_coeff_a", -0.75)), Position: c.position(from, sizes[axis], scales[axis]),
		}
		x = x.Resize(axis, sizes[axis], o)
	}
	c.emit(x.Cast(computedType(c.value(0).Type)))
}

// resized returns the size and the scale of every axis.
func (c *call) resized() (sizes []int, scales []float32) {
	from := c.shape(0)
	sizes, scales = slices.Clone(from), convert[float32](ones(len(from)))
	axes, bySizes := c.Ints("axes", count(len(from))...), c.has(3) && !c.in[3].IsEmpty()
	var own []float32
	if bySizes {
		own = slices.Clone(c.value(3).floats())
	} else {
		own = c.value(2).floats()
	}
	need(len(own) == len(axes), "%d scales or sizes do not fit %d axes", len(own), len(axes))
	for i := range axes {
		if axes[i] = axisOf(axes[i], len(from)); bySizes {
			own[i] /= float32(from[axes[i]])
		}
	}
	for i, axis := range axes {
		switch policy := c.text("keep_aspect_ratio_policy", "stretch"); {
		case !bySizes:
			sizes[axis], scales[axis] = int(own[i]*float32(from[axis])), own[i]
		case policy == "stretch":
			sizes[axis], scales[axis] = c.value(3).ints()[i], own[i]
		default:
			if scales[axis] = slices.Max(own); policy == "not_larger" {
				scales[axis] = slices.Min(own)
			}
			sizes[axis] = int(scales[axis]*float32(from[axis]) + 0.5)
		}
	}
	return sizes, scales
}

// interpolates reports whether Interpolate, which is one kernel, gives the same
// result. That is so where an image grows by powers of two.
func (c *call) interpolates(mode graph.Interpolation, sizes []int, scales []float32) bool {
	coordinates := c.text("coordinate_transformation_mode", "half_pixel")
	same := mode == graph.Nearest && coordinates == "asymmetric" && c.text("nearest_mode", "") == "floor" ||
		mode == graph.Bilinear && (coordinates == "half_pixel" || coordinates == "pytorch_half_pixel")
	uneven := func(scale float32) bool {
		fraction, exponent := math.Frexp(float64(scale))
		return fraction != 0.5 || exponent < 1
	}
	return same && (len(sizes) == 3 || len(sizes) == 4) && scales[0] == 1 && scales[1] == 1 && !slices.ContainsFunc(scales, uneven)
}

// position says where each element of the result lies in the operand. It computes in
// F32, as ONNX Runtime does, since that decides which of two elements is the nearest.
func (c *call) position(from, to int, scale float32) func(int) float64 {
	coordinates, rounding := c.text("coordinate_transformation_mode", "half_pixel"), c.text("nearest_mode", "round_prefer_floor")
	if c.text("mode", "nearest") != "nearest" {
		rounding = ""
	}
	return func(i int) float64 {
		at := (float32(i)+0.5)/scale - 0.5
		switch {
		case to == 1 && (coordinates == "align_corners" || coordinates == "pytorch_half_pixel"):
			at = 0
		case coordinates == "align_corners":
			at = float32(i) * float32(from-1) / float32(to-1)
		case coordinates == "asymmetric":
			at = float32(i) / scale
		case coordinates == "tf_half_pixel_for_nn":
			at = (float32(i) + 0.5) / scale
		case coordinates == "half_pixel_symmetric":
			at += float32(from) / 2 * (1 - float32(to)/(scale*float32(from)))
		}
		switch at := float64(at); rounding {
		case "round_prefer_floor":
			return math.Ceil(at - 0.5)
		case "floor":
			return math.Floor(at)
		case "ceil":
			return math.Ceil(at)
		default:
			return at
		}
	}
}

func gridSample(c *call) {
	c.emit(c.x(0).GridSample(c.x(1), &graph.GridOptions{
		Nearest:      c.text("mode", "") == "nearest",
		AlignCorners: c.flag("align_corners"),
		Outside:      map[string]graph.Outside{"border": graph.OutsideEdge, "reflection": graph.OutsideReflect}[c.text("padding_mode", "")],
	}))
}
