package gpu_test

import (
	"flag"
	"path/filepath"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/gpu/standin"
	"github.com/heddle/heddle/internal/onnxcase"
	"github.com/heddle/heddle/onnx"
)

var onnxCases = flag.String("onnx", "", "run tiny ONNX models on the stand-in, and keep them in this `folder`")

func TestONNXModelsAgreeWithONNXRuntime(t *testing.T) {
	if *onnxCases == "" {
		t.Skip("needs -onnx")
	}
	options := &onnx.Options{Devices: []backend.Device{standin.Open(t)}}
	const script = "../../../onnx/testdata/cases.py"
	for _, folder := range append(onnxcase.Folders(t, script, *onnxCases, "tiny"), onnxcase.Folders(t, script, *onnxCases, "drawn")...) {
		t.Run(filepath.Base(folder), func(t *testing.T) {
			m, err := onnx.Open(t.Context(), filepath.Join(folder, "model.onnx"), options)
			if err != nil {
				t.Fatal(err)
			}
			defer m.Close()
			onnxcase.Agree(t, folder, m.Run)
		})
	}
}
