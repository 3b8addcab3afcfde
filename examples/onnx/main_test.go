package main

import (
	"bytes"
	"encoding/binary"
	"math"
	"testing"

	"github.com/heddle/heddle/internal/testenv"
)

func TestAVoiceSpeaks(t *testing.T) {
	voice := testenv.Model(t, "rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
	var wav bytes.Buffer
	if err := speak(t.Context(), &wav, voice, "həlˈoʊ wˈɜːld\r\n"); err != nil {
		t.Fatal(err)
	}
	const headerBytes, rate = 44, 22050
	samples, energy := make([]float32, (wav.Len()-headerBytes)/4), 0.0
	if _, err := binary.Decode(wav.Bytes()[headerBytes:], binary.LittleEndian, samples); err != nil {
		t.Fatal(err)
	}
	for _, x := range samples {
		energy += float64(x * x)
	}
	seconds, level := float64(len(samples))/rate, math.Sqrt(energy/float64(len(samples)))
	if seconds < 0.3 || seconds > 3 || !(0.01 < level && level < 0.5) {
		t.Errorf("two words take %.2f s at a level of %.3f", seconds, level)
	}
}
