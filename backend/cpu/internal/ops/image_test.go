package ops

import (
	"fmt"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/internal/op"
)

func conv(stride, padding, dilation, groups int) op.Conv {
	return op.Conv{Stride: [2]int{stride, stride}, Padding: [2]int{padding, padding}, Dilation: [2]int{dilation, dilation}, Groups: groups}
}

func signal(padding, dilation int) op.Conv {
	return op.Conv{Stride: [2]int{1, 1}, Padding: [2]int{0, padding}, Dilation: [2]int{1, dilation}, Groups: 1}
}

// stepNames lists the steps that the program becomes, apart from copies, which the
// device's memory plan turns into new names.
func (r *rig) stepNames() (names []string) {
	steps, _ := r.compile(isa.Generic, 1)
	for _, s := range steps {
		if s.Name != "Reshape" {
			names = append(names, s.Name)
		}
	}
	return names
}

func TestConv(t *testing.T) { eachPrecision(t, 3e-6, testConv) }

func testConv(t *testing.T, precision op.Precision, tolerance float64) {
	for _, c := range []struct {
		method          string
		images, filters []int
		op.Conv
	}{
		{"Conv Winograd 4×4", []int{2, 17, 14, 15}, []int{70, 17, 3, 3}, conv(1, 1, 1, 1)},
		{"Conv Winograd 4×4", []int{1, 16, 5, 9}, []int{16, 16, 3, 3}, conv(1, 7, 1, 1)},
		{"Conv Winograd 2×2", []int{3, 35, 9, 8}, []int{19, 35, 3, 3}, conv(1, 0, 1, 1)},
		{"Conv Winograd 1×4", []int{2, 17, 1, 700}, []int{70, 17, 1, 7}, signal(3, 1)},
		{"Conv Winograd 1×4", []int{1, 16, 3, 650}, []int{19, 16, 1, 11}, signal(300, 5)},
		{"Conv Winograd 1×4", []int{5, 16, 1, 500}, []int{16, 16, 1, 3}, signal(0, 48)},
		{"Conv", []int{2, 20, 3, 70}, []int{1, 20, 2, 7}, conv(1, 3, 1, 1)},
		{"Conv", []int{2, 3, 23, 30}, []int{70, 3, 7, 7}, conv(2, 3, 1, 1)},
		{"Conv", []int{2, 300, 8, 7}, []int{9, 300, 1, 1}, conv(1, 0, 1, 1)},
		{"Conv", []int{2, 6, 8, 7}, []int{140, 3, 2, 3}, conv(1, 4, 3, 2)},
		{"Conv", []int{1, 22, 8, 7}, []int{140, 11, 2, 3}, conv(1, 4, 3, 2)},
		{"Conv depthwise packing, Conv depthwise", []int{2, 3, 5, 90}, []int{3, 1, 3, 5}, conv(2, 2, 1, 3)},
		{"Conv depthwise", []int{2, 45, 8, 17}, []int{45, 1, 3, 2}, conv(2, 4, 2, 45)},
	} {
		t.Run(fmt.Sprint(c.method, c.filters), func(t *testing.T) {
			r := newRig(t)
			if r.Precision = precision; precision == op.PrecisionHalf && strings.Contains(c.method, "Winograd") {
				c.method = "Conv"
			}
			x := r.spoil(r.normal(c.images...))
			y := r.apply(c.Conv, x, r.weight(c.filters...))
			shape := y.Shape
			y = r.apply(op.Map{Func: op.Mul}, y, r.weight(c.filters[0], 1, 1))
			y = r.apply(op.Map{Func: op.Add}, y, r.weight(c.filters[0], 1, 1))
			r.apply(op.Map{Func: op.ReLU}, r.apply(op.Map{Func: op.Add}, y, r.normal(shape...)))
			want := "Transpose, Transpose, " + c.method + ", Transpose"
			if c.filters[0] == 1 {
				want = "Transpose, " + c.method
			}
			if got := strings.Join(r.stepNames(), ", "); got != want {
				t.Errorf("the steps are %s, want %s", got, want)
			}
			r.check(tolerance)

			r = newRig(t)
			r.Precision = precision
			r.apply(op.ConvTranspose{Conv: c.Conv}, r.normal(1, shape[1], shape[2], shape[3]), r.weight(c.filters...))
			r.check(tolerance)
		})
	}
}

func TestImagesKeepTheirChannelsLast(t *testing.T) {
	r := newRig(t)
	x := r.spoil(r.normal(2, 5, 21, 18))
	r.vary(1, x)
	x = r.apply(conv(1, 1, 1, 1), x, r.normal(37, 5, 3, 3))
	x = r.apply(op.Pool{Size: [2]int{3, 2}, Stride: [2]int{2, 1}, Padding: [2]int{1, 1}}, x)
	x = r.apply(op.Map{Func: op.Mul}, r.apply(op.Map{Func: op.Tanh}, x), r.weight(37, 1, 1))
	x = r.apply(op.Interpolate{Size: [2]int{15, 7}, Bilinear: true}, x)
	x = r.apply(op.Interpolate{Size: [2]int{9, 20}}, x)
	r.apply(op.Pool{Mean: true, Size: [2]int{2, 3}, Stride: [2]int{1, 2}, Padding: [2]int{1, 0}}, x)
	if names := strings.Join(r.stepNames(), ", "); strings.Count(names, "Transpose") != 2 {
		t.Errorf("the steps are %s", names)
	}
	r.check(1e-5)
}

func TestImagesOfFewChannels(t *testing.T) {
	for _, shape := range [][]int{{2, 1, 1, 9000}, {1, 1, 30, 200}, {1, 3, 4, 3000}} {
		channels, height, width := shape[1], min(shape[2], 3), shape[3]
		depthwise := signal(20, 2)
		depthwise.Groups = channels
		for _, build := range []func(r *rig, x *op.Value){
			func(r *rig, x *op.Value) {
				y := r.apply(op.Map{Func: op.Add}, r.apply(depthwise, x, r.weight(channels, 1, 1, 21)), r.weight(channels, 1, 1))
				r.apply(op.Map{Func: op.ReLU}, r.apply(op.Map{Func: op.Add}, y, x))
			},
			func(r *rig, x *op.Value) {
				r.apply(op.ConvTranspose{Conv: conv(2, 0, 1, 1)}, x, r.weight(channels, 2, 2, 5))
			},
			func(r *rig, x *op.Value) {
				r.apply(op.Pool{Size: [2]int{height, 3}, Stride: [2]int{2, 2}, Padding: [2]int{0, 1}}, x)
			},
			func(r *rig, x *op.Value) { r.apply(op.Pool{Mean: true, Size: [2]int{1, 4}, Stride: [2]int{1, 1}}, x) },
			func(r *rig, x *op.Value) {
				r.apply(op.Pool{Mean: true, Size: [2]int{height, width - 2}, Stride: [2]int{1, 1}}, x)
			},
			func(r *rig, x *op.Value) { r.apply(op.Interpolate{Size: [2]int{5, 2*width - 1}}, x) },
			func(r *rig, x *op.Value) { r.apply(op.Interpolate{Size: [2]int{5, 2*width - 1}, Bilinear: true}, x) },
		} {
			r := newRig(t)
			build(r, r.normal(shape...))
			r.check(1e-5)
		}
	}
}
