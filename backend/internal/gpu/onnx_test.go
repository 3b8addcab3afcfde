package gpu_test

import (
	"flag"
	"os"
	"os/exec"
	"testing"

	"github.com/heddle/heddle/backend/internal/gpu/standin"
)

var onnxCases = flag.String("onnx", "", "run package onnx's tiny models on the stand-in, with this `folder` for its -cases")

func TestONNXModelsAgreeWithONNXRuntime(t *testing.T) {
	if *onnxCases == "" {
		t.Skip("needs -onnx")
	}
	test := exec.Command("go", "test", "-count=1", "../../../onnx", "-run", "TinyModels", "-device", "cuda:0", "-cases", *onnxCases)
	test.Env = append(os.Environ(), standin.Environment(t, 1)...)
	if output, err := test.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}
