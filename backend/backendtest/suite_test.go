package backendtest_test

import (
	"math"
	"regexp"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend/backendtest"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/refdevice"
)

func TestReferencePasses(t *testing.T) {
	names := map[string]bool{}
	err := backendtest.TestDevice(t.Context(), &refdevice.Device{Name: "reference"}, &backendtest.Options{
		Quick: true,
		Report: func(r backendtest.Result) {
			if names[r.Name] {
				t.Errorf("two cases are named %s", r.Name)
			}
			names[r.Name] = true
		},
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestFaultsAreCaught(t *testing.T) {
	last := func(f func(float64) float64) func(*op.Value, []float64) {
		return func(_ *op.Value, data []float64) {
			if len(data) > 0 {
				data[len(data)-1] = f(data[len(data)-1])
			}
		}
	}
	for name, c := range map[string]struct {
		cases string
		spoil func(*op.Value, []float64)
	}{
		"one element is NaN": {"^Linear/Q4_K/37x|^Softmax/4x7$", last(func(float64) float64 { return math.NaN() })},
		"one element is off": {"^Map/Add/F32|^RMSNorm/4x7$|^Conv/same", last(func(x float64) float64 { return x + 1e-3 })},
		"one index is off":   {"^Sample/7$|^ArgMax/17x33/1", last(func(x float64) float64 { return x + 1 })},
		"everything is 4% high": {"^Linear/Q8_0/37x|^PagedAttention/short/9x3x64", func(v *op.Value, data []float64) {
			for i := range data {
				data[i] *= 1.04
			}
		}},
	} {
		caught := 0
		err := backendtest.TestDevice(t.Context(), &refdevice.Device{Name: "faulty", Spoil: c.spoil}, &backendtest.Options{
			Match: regexp.MustCompile(c.cases).MatchString,
			Report: func(r backendtest.Result) {
				if r.Err != nil {
					caught++
				}
			},
		})
		if want := strings.Count(c.cases, "|") + 1; caught != want || err == nil {
			t.Errorf("%s: %d of %d cases failed: %v", name, caught, want, err)
		}
	}
}

func TestUnsupportedOps(t *testing.T) {
	device := &refdevice.Device{Name: "partial", Refuses: func(n *op.Node) bool { return op.Name(n.Op) == "Exp" }}
	options := &backendtest.Options{Match: regexp.MustCompile("^Map/(Exp|Log)/").MatchString}
	if err := backendtest.TestDevice(t.Context(), device, options); err == nil {
		t.Error("a missing op passed")
	}
	options.Partial = true
	if err := backendtest.TestDevice(t.Context(), device, options); err != nil {
		t.Error(err)
	}
	options.Match = regexp.MustCompile("^Map/Exp/").MatchString
	if err := backendtest.TestDevice(t.Context(), device, options); err == nil {
		t.Error("a run that skipped every case passed")
	}
}
