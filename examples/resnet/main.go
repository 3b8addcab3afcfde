// Resnet classifies a JPEG with ResNet-18, and prints the likeliest ImageNet classes.
//
//	curl -LO https://huggingface.co/timm/resnet18.a1_in1k/resolve/main/model.safetensors
//	go run ./examples/resnet model.safetensors photo.jpg
package main

import (
	"context"
	"errors"
	"fmt"
	"image"
	"image/jpeg"
	"log"
	"os"

	"github.com/heddle/heddle/backend/auto"
	"github.com/heddle/heddle/examples/resnet/network"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/safetensors"
	"github.com/heddle/heddle/tensor"
)

const inputSide = 224

// centre returns the largest square in the middle of a picture, as [side, side, 3].
func centre(picture image.Image) (pixels []float32, side int) {
	size := picture.Bounds().Size()
	side = min(size.X, size.Y)
	corner := picture.Bounds().Min.Add(size.Sub(image.Pt(side, side)).Div(2))
	for i := range side * side {
		r, g, b, _ := picture.At(corner.X+i%side, corner.Y+i/side).RGBA()
		pixels = append(pixels, float32(r)/0xffff, float32(g)/0xffff, float32(b)/0xffff)
	}
	return pixels, side
}

// prepare shrinks and normalizes pixels as the network was trained to expect.
func prepare(g *graph.Graph, pixels graph.Value) graph.Value {
	mean, deviation := graph.Const(g, []float32{0.485, 0.456, 0.406}, 3), graph.Const(g, []float32{0.229, 0.224, 0.225}, 3)
	images := pixels.Sub(mean).Div(deviation).Transpose(2, 0, 1).Unsqueeze(0)
	// Averaging first keeps a large photograph from aliasing.
	box := max(pixels.Size(0)/inputSide, 1)
	return images.AvgPool(graph.PoolOptions{Size: [2]int{box, box}}).Interpolate(graph.Bilinear, inputSide, inputSide)
}

type prediction struct {
	logits        [1000]float32
	probabilities [5]float32
	classes       [5]int32
}

func classify(ctx context.Context, weightsPath string, pixels []float32, side int) (p prediction, err error) {
	file, err := safetensors.Open(weightsPath)
	if err != nil {
		return p, err
	}
	defer file.Close()
	device, err := auto.Open("auto", nil)
	if err != nil {
		return p, err
	}
	defer device.Close()

	g := graph.New()
	input := g.Input(tensor.F32, side, side, 3)
	logits := network.ResNet18(prepare(g, input), func(name string, _ ...int) graph.Value {
		t, _ := file.Tensor(name)
		return g.Weight(t)
	})
	probabilities, classes := logits.Softmax().TopK(len(p.classes))

	program, err := g.Compile(ctx, device, nil, logits, probabilities, classes)
	if err != nil {
		return p, err
	}
	defer program.Close()
	r, err := program.NewRunner()
	if err != nil {
		return p, err
	}
	defer r.Close()
	if err := errors.Join(graph.Set(r, input, pixels), r.Run(ctx)); err != nil {
		return p, err
	}
	err = errors.Join(graph.GetAt(r, logits, 0, p.logits[:]),
		graph.GetAt(r, probabilities, 0, p.probabilities[:]), graph.GetAt(r, classes, 0, p.classes[:]))
	return p, err
}

func readJPEG(path string) (image.Image, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return jpeg.Decode(file)
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: resnet WEIGHTS.safetensors PHOTO.jpg")
	}
	picture, err := readJPEG(os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	pixels, side := centre(picture)
	p, err := classify(context.Background(), os.Args[1], pixels, side)
	if err != nil {
		log.Fatal(err)
	}
	for i, class := range p.classes {
		fmt.Printf("%5.1f%%  class %d\n", 100*p.probabilities[i], class)
	}
}
