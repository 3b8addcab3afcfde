package onnx_test

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/heddle/heddle/internal/onnxcase"
	"github.com/heddle/heddle/onnx"
)

// wantKernels matches the lines of each model's profile on the CPU.
func wantKernels(t *testing.T, kind string, patterns map[string][2]string) {
	root := filepath.Dir(cases(t, kind)[0])
	for name, pattern := range patterns {
		m := must(onnx.Open(t.Context(), filepath.Join(root, name, "model.onnx"), nil))
		var kernels strings.Builder
		for _, timing := range must(m.Profile(t.Context(), onnxcase.Sets(t, filepath.Join(root, name))[1].Inputs)) {
			kernels.WriteString(timing.Name + " " + timing.Shapes + "\n")
		}
		wanted, unwanted := regexp.MustCompile("(?s)"+pattern[0]), regexp.MustCompile(pattern[1])
		if m.Close(); !wanted.MatchString(kernels.String()) || unwanted.MatchString(kernels.String()) {
			t.Errorf("%s must run %q and not %q:\n%s", name, wanted, unwanted, &kernels)
		}
	}
}

var fusedTransformer = [2]string{"Attention.*LayerNorm", "Softmax|MatMul|Erf|Sqrt|Reduce"}

func TestDecomposedLayersReachTheFusedKernels(t *testing.T) {
	wantKernels(t, "tiny", map[string][2]string{"minilm": fusedTransformer, "distilbert": fusedTransformer, "vit": fusedTransformer})
}

func TestDynamoExportsReachTheFusedKernels(t *testing.T) {
	wantKernels(t, "dynamo", map[string][2]string{"distilbert": fusedTransformer, "vit": fusedTransformer, "detr": fusedTransformer})
}

func TestQuantizedExportsKeepNarrowWeights(t *testing.T) {
	const wide = `Dense .*F32\[(32 32|24 128)\]`
	wantKernels(t, "tiny", map[string][2]string{
		"minilm-quantized": {`Q8_0\[32 32\]`, wide}, "minilm-unsigned-quantized": {`Q8_0\[32 32\]`, wide}, "minilm-qdq-quantized": {`Q8_0\[32 32\]`, wide},
		"4-bit-offset-quantized": {`Q4_0\[24 128\]`, wide}, "8-bit-quantized": {`Q8_0\[24 128\]`, wide},
	})
}
