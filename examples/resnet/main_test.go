package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/jpeg"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/internal/view"
)

func TestAgreesWithPyTorch(t *testing.T) {
	weights := testenv.Model(t, "timm/resnet18.a1_in1k/model.safetensors")
	rings := image.NewRGBA(image.Rect(0, 0, 640, 480))
	for i := range 640 * 480 {
		x, y := i%640, i/640
		rings.Set(x, y, color.RGBA{uint8(8 * math.Hypot(float64(x-300), float64(y-200))), uint8(x), uint8(y), 255})
	}
	var encoded bytes.Buffer
	path := filepath.Join(t.TempDir(), "rings.jpg")
	if err := errors.Join(jpeg.Encode(&encoded, rings, nil), os.WriteFile(path, encoded.Bytes(), 0o600)); err != nil {
		t.Fatal(err)
	}
	picture, err := readJPEG(path)
	if err != nil {
		t.Fatal(err)
	}
	pixels, side := centre(picture)

	python := exec.Command(testenv.Python(t), "testdata/logits.py", weights, fmt.Sprint(side))
	python.Stdin, python.Stderr = bytes.NewReader(view.Bytes(pixels)), t.Output()
	output, err := python.Output()
	var want []float64
	if err := errors.Join(err, json.Unmarshal(output, &want)); err != nil {
		t.Fatal(err)
	}
	got, err := classify(t.Context(), weights, pixels, side)
	if err != nil {
		t.Fatal(err)
	}
	worst := 0.0
	for i, logit := range got.logits {
		worst = max(worst, math.Abs(float64(logit)-want[i]))
	}
	t.Logf("the largest difference is %.2g", worst)
	if best := slices.Index(want, slices.Max(want)); !(worst <= 1e-3) || int(got.classes[0]) != best {
		t.Errorf("the logits differ by %g, and the class is %d, want %d", worst, got.classes[0], best)
	}
}
