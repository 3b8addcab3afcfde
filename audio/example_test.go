package audio_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/heddle/heddle/audio"
)

func ExampleDecode() {
	// A WAV file with a second of µ-law at 8 kHz, as telephones record.
	header := "RIFF\x64\x1f\x00\x00WAVEfmt \x10\x00\x00\x00\x07\x00\x01\x00\x40\x1f\x00\x00\x40\x1f\x00\x00\x01\x00\x08\x00data\x40\x1f\x00\x00"
	file := strings.NewReader(header + strings.Repeat("\xff", 8000))

	samples, err := audio.Decode(context.Background(), file, nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(samples), "samples")
	// Output: 16000 samples
}

func ExampleResample() {
	microphone := make([]float32, 48000)
	samples, err := audio.Resample(microphone, 48000, 16000)
	fmt.Println(len(samples), err)
	// Output: 16000 <nil>
}
