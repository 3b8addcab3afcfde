package images_test

import (
	"bytes"
	"fmt"
	"image"
	"image/png"
	"log"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/images"
)

func ExampleDecode() {
	var file bytes.Buffer
	if err := png.Encode(&file, image.NewNRGBA(image.Rect(0, 0, 64, 48))); err != nil { // all transparent
		log.Fatal(err)
	}
	photo, err := images.Decode(file.Bytes())
	if err != nil {
		log.Fatal(err)
	}
	question := llm.Message{Role: llm.RoleUser, Content: "What is this?", Images: []image.Image{photo}}
	fmt.Println(question.Images[0].Bounds(), photo.At(0, 0))
	// Output: (0,0)-(64,48) {255 255 255 255}
}
